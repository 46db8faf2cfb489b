#!/bin/bash
set -eu
test "$1" = --Release
python3 -c 'import torchgen'
mkdir -p cmake-out/executorch.xcframework/ios-arm64
xcodebuild -version > cmake-out/executorch.xcframework/ios-arm64/libexecutorch.a
