#!/bin/bash
set -eu
abis=(arm64-v8a) # Not for dash.
test -d "$ANDROID_SDK" && test -d "$ANDROID_NDK" && test -f third-party/unneeded/README
cmake --version > cmake-out-android
echo "${abis[@]}" > "$BUILD_AAR_DIR/executorch.aar"
