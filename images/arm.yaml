# What is known of Arm's microcontroller platforms. A revision's own files give the versions.

# Zephyr's boards. `flash` and `ram` are the bytes that the stock sample has there.
boards:
  mps3/corstone300/fvp: {npus: [u55, u65], simulator: fvp, flash: 524288, ram: 2097152}
  mps4/corstone320/fvp: {npus: [u85], simulator: fvp, flash: 4194304, ram: 2097152}
  mps3/corstone300/an547: {npus: [], simulator: qemu-cortex-m, flash: 524288, ram: 524288}

# By NPU. `sram` is what the bare-metal runner has for the NPU's scratch memory. `zephyr` are parameters for its images.
fvps:
  u55: &corstone300
    corstone: 300
    program: FVP_Corstone_SSE-300_Ethos-U55
    cpu: cortex-m55
    sram: 2097152
    macs: ethosu.num_macs
    parameters:
      - mps3_board.visualisation.disable-visualisation=1
      - mps3_board.telnetterminal0.start_telnet=0
      - mps3_board.uart0.out_file=-
      - mps3_board.uart0.unbuffered_output=1
      - mps3_board.uart0.shutdown_on_eot=1
    zephyr: []
  u65: {<<: *corstone300, program: FVP_Corstone_SSE-300_Ethos-U65}
  u85:
    corstone: 320
    program: FVP_Corstone_SSE-320
    cpu: cortex-m85
    sram: 4194304
    macs: mps4_board.subsystem.ethosu.num_macs
    parameters:
      - mps4_board.visualisation.disable-visualisation=1
      - vis_hdlcd.disable_visualisation=1
      - mps4_board.telnetterminal0.start_telnet=0
      - mps4_board.uart0.out_file=-
      - mps4_board.uart0.unbuffered_output=1
      - mps4_board.uart0.shutdown_on_eot=1
    zephyr:
      - mps4_board.subsystem.iotss3_systemcontrol.INITSVTOR_RST=0
      - mps4_board.subsystem.cpu0.MPU_S=16

zephyr_url: https://github.com/zephyrproject-rtos/zephyr
# Of the many projects in Zephyr's west.yml, those that ExecuTorch needs.
zephyr_modules: [cmsis, cmsis_6, cmsis-nn, hal_ethos_u]
# The stock sample, as it has moved.
zephyr_samples: [zephyr/samples/hello-executorch, examples/arm/zephyr]
zephyr_sdk_url: https://github.com/zephyrproject-rtos/sdk-ng/releases/download/v{version}/{file}

# Of the Ethos-U platform's many repositories, those that the bare-metal runner needs.
ethos_u_parts: [core_platform, core_software, core_software/cmsis*, core_software/core_driver, core_software/Cortex_DFP]

# Arm's site may answer a program with a web page. Its compilers are also at the storage that the site leads to.
storage:
  https://developer.arm.com/-/media/: https://armkeil.blob.core.windows.net/developer/

# A revision gives only MD5, or nothing. These are as other projects record them.
sha256:
  FVP_Corstone_SSE-320_11.27_25_Linux64.tgz: 6986af8805de54fa8dcbc54ea2cd63b305ebf5f1c07d3cba09641e2f8cc4e2f5
  FVP_Corstone_SSE-320_11.27_25_Linux64_armv8l.tgz: 6766fd2ba138473c6b01c7e2f98125439ba68b638a08c6d11e3e1aeffb88878a
  v0.17.4/zephyr-sdk-0.17.4_linux-x86_64_minimal.tar.xz: a7258bf50c892c4669712b2aacdfcd5e303245bcf36cb458a296039a664594f5
  v0.17.4/toolchain_linux-x86_64_arm-zephyr-eabi.tar.xz: 1b61084fe12076a3639aa2d028b5258f41eb3d0f7d46a16264949e1d213f1915
  v1.0.1/zephyr-sdk-1.0.1_linux-x86_64_minimal.tar.xz: ca9bc0ff66fafca1dac9d592a36d953cf16d096a9d09b1c0357f021cf9f6a7eb
  v1.0.1/zephyr-sdk-1.0.1_linux-aarch64_minimal.tar.xz: d79c5bfc68e679488659bea289a4026e52a64f03338875c8c9c850fff13cee30
  v1.0.1/toolchain_gnu_linux-x86_64_arm-zephyr-eabi.tar.xz: 21b85981cb5a1818d9bc53d82af80f208946ec038b982ff1907287572ed3a634
  v1.0.1/toolchain_gnu_linux-aarch64_arm-zephyr-eabi.tar.xz: b9805b691f2f0a8926c92694cae378d05ba07b76abca745e216fcc52753cc4d6
