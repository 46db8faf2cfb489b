# What is known of ExecuTorch's repository and of the NDK.
url: https://github.com/pytorch/executorch.git

# The release whose wheel lends its `flatc` to exports from source.
flatc: 1.5.1

# Its own presets. With these a release needs its tree; any other unknown name is taken for a typo.
presets: [android-arm64-v8a, android-x86_64, ios, ios-simulator, linux, llm, macos, profiling, pybind]

# The submodules that a build needs: always, and for each option that is on. `/**` takes those inside, too.
submodules:
  - backends/xnnpack/third-party/FXdiv
  - backends/xnnpack/third-party/cpuinfo
  - backends/xnnpack/third-party/pthreadpool
  - third-party/flatbuffers
  - third-party/flatcc
  - third-party/gflags
  - third-party/json
submodules_by_option:
  EXECUTORCH_BUILD_ARM_BAREMETAL: [backends/arm/third-party/*]
  EXECUTORCH_BUILD_EXTENSION_LLM: [extension/llm/tokenizers/**]
  EXECUTORCH_BUILD_KERNELS_OPTIMIZED: [kernels/optimized/third-party/eigen, third-party/pocketfft]
  EXECUTORCH_BUILD_KERNELS_TORCHAO: [third-party/ao]
  EXECUTORCH_BUILD_PYBIND: [third-party/pybind11]
  EXECUTORCH_BUILD_TESTS: [third-party/googletest]
  EXECUTORCH_BUILD_VULKAN: [backends/vulkan/third-party/*]
  EXECUTORCH_BUILD_XNNPACK: [backends/xnnpack/third-party/XNNPACK]

# flatcc's build writes here, inside the source. Each build gets folders of its own mounted over them.
written: [third-party/flatcc/bin, third-party/flatcc/lib]

# A revision names its NDK but gives no checksum. Google publishes only SHA-1; these are as other projects record them.
ndk_url: https://dl.google.com/android/repository/android-ndk-{version}-linux.zip
ndks:
  r27b: {size: 663976775, sha256: 33e16af1a6bbabe12cad54b2117085c07eab7e4fa67cdd831805f0e94fd826c1}
  r28c: {size: 722261334, sha256: dfb20d396df28ca02a8c708314b814a4d961dc9074f9a161932746f815aa552f}
  r29: {size: 783549481, sha256: 4abbbcdc842f3d4879206e9695d52709603e52dd68d3c1fff04b3b5e7a308ecf}
