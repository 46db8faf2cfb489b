#!/bin/bash
set -eu
test "$1" = --Release
test "$(git rev-parse --show-toplevel)" = "$(pwd -P)"
python3 -c 'import torchgen'
mkdir -p cmake-out/executorch.xcframework/ios-arm64
xcodebuild -version > cmake-out/executorch.xcframework/ios-arm64/libexecutorch.a
