function(add_firmware name root linker_script)
  set(here ${root}/examples/arm/executor_runner)
  include(${root}/backends/arm/cmake/ArmEthosUSDK.cmake)
  # As in the real one, the program is named `python` and its failure goes unnoticed.
  execute_process(
    COMMAND python ${root}/codegen/tools/gen_oplist.py ${ET_PTE_FILE_PATH} OUTPUT_FILE ${CMAKE_BINARY_DIR}/operators.h)
  if(NOT MAX_KERNEL_NUM AND EXECUTORCH_SELECT_OPS_MODEL)
    execute_process(COMMAND python ${root}/codegen/tools/gen_max_kernel_num.py
      OUTPUT_VARIABLE MAX_KERNEL_NUM OUTPUT_STRIP_TRAILING_WHITESPACE)
  elseif(NOT MAX_KERNEL_NUM)
    set(MAX_KERNEL_NUM 2000)
  endif()
  add_executable(${name} ${here}/main.c)
  set(cpu -mcpu=cortex-m55 -mfloat-abi=hard)
  target_include_directories(${name} PRIVATE ${CMAKE_BINARY_DIR})
  target_compile_definitions(${name} PRIVATE MODEL="${ET_PTE_FILE_PATH}" MAX_KERNEL_NUM=${MAX_KERNEL_NUM})
  target_compile_options(${name} PRIVATE ${cpu} -O1 -ffreestanding)
  target_link_options(${name} PRIVATE ${cpu} -nostdlib -T ${linker_script} LINKER:--print-memory-usage)
endfunction()
