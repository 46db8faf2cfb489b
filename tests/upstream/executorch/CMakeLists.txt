# A stand-in for ExecuTorch's build, with its traps and little else.
cmake_minimum_required(VERSION 3.29)
project(executorch C CXX)
include(ExternalProject)

get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
if(NOT folder STREQUAL "executorch")
  message(FATAL_ERROR "The folder must be named executorch, not ${folder}")
endif()
include_directories(${CMAKE_CURRENT_SOURCE_DIR}/..)

macro(set_overridable_option name value)
  set(${name} ${value} CACHE STRING "")
endmacro()
if(DEFINED EXECUTORCH_BUILD_PRESET_FILE)
  include(${EXECUTORCH_BUILD_PRESET_FILE})
endif()
foreach(name
    BUILD_ANDROID_JNI BUILD_CORTEX_M BUILD_DEVTOOLS BUILD_EXECUTOR_RUNNER BUILD_EXTENSION_DATA_LOADER
    BUILD_EXTENSION_EVALUE_UTIL BUILD_EXTENSION_FLAT_TENSOR BUILD_EXTENSION_LLM BUILD_EXTENSION_RUNNER_UTIL
    BUILD_KERNELS_OPTIMIZED BUILD_KERNELS_QUANTIZED BUILD_XNNPACK ENABLE_LOGGING ENABLE_PROGRAM_VERIFICATION
    OPTIMIZE_SIZE XNNPACK_ENABLE_KLEIDI)
  option(EXECUTORCH_${name} "")
endforeach()
set(EXECUTORCH_PAL_DEFAULT posix CACHE STRING "")
# It cannot write an ETDump, so it has no tracer and no flag for one.
set(EXECUTORCH_ENABLE_EVENT_TRACER OFF CACHE BOOL "" FORCE)
if(EXECUTORCH_BUILD_EXECUTOR_RUNNER AND NOT EXECUTORCH_BUILD_EXTENSION_EVALUE_UTIL)
  message(FATAL_ERROR "Use of 'EXECUTORCH_BUILD_EXECUTOR_RUNNER' requires 'EXECUTORCH_BUILD_EXTENSION_EVALUE_UTIL'")
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  string(APPEND CMAKE_CXX_FLAGS_RELEASE " -s")
endif()

execute_process(COMMAND ${PYTHON_EXECUTABLE} -c "import torchgen, yaml" COMMAND_ERROR_IS_FATAL ANY)
file(WRITE ${CMAKE_BINARY_DIR}/probe "")
execute_process(COMMAND cp ${CMAKE_BINARY_DIR}/probe ${CMAKE_CURRENT_SOURCE_DIR} RESULT_VARIABLE refused ERROR_QUIET)
message(STATUS "Writing to the source gives status ${refused}")

# flatcc is built with the default compiler, to run here, and lands in its own source.
set(flatcc ${CMAKE_CURRENT_SOURCE_DIR}/third-party/flatcc)
ExternalProject_Add(flatcc SOURCE_DIR ${flatcc} INSTALL_COMMAND "" BUILD_BYPRODUCTS ${flatcc}/bin/flatcc)
add_custom_command(
  OUTPUT format.h
  COMMAND ${flatcc}/bin/flatcc ${CMAKE_CURRENT_SOURCE_DIR}/schema/program.fbs format.h
  DEPENDS flatcc)

add_library(executorch runtime/executor/method.c runtime/executor/test/work.c)
# No runner links this one, but it is installed.
add_library(portable_kernels kernels/portable/unlinked.c)
install(TARGETS executorch portable_kernels)
install(FILES runtime/executor/method.h DESTINATION include/executorch)
if(EXECUTORCH_OPTIMIZE_SIZE)
  add_compile_options(-Os)
endif()

set(libraries executorch)
if(EXECUTORCH_BUILD_XNNPACK)
  add_subdirectory(backends/xnnpack/third-party/XNNPACK)
  list(APPEND libraries XNNPACK)
endif()
if(EXECUTORCH_BUILD_KERNELS_OPTIMIZED)
  file(READ kernels/optimized/third-party/eigen/README needed)
endif()
if(EXECUTORCH_BUILD_EXTENSION_LLM)
  file(READ extension/llm/tokenizers/third-party/re2/README needed)
endif()
if(EXECUTORCH_BUILD_ANDROID_JNI)
  add_subdirectory(extension/android)
endif()
if(EXECUTORCH_BUILD_CORTEX_M)
  add_subdirectory(backends/cortex_m)
endif()

if(EXECUTORCH_BUILD_VULKAN)
  execute_process(COMMAND glslc --version COMMAND_ERROR_IS_FATAL ANY)
endif()
if(EXECUTORCH_BUILD_VGF)
  execute_process(COMMAND ${PYTHON_EXECUTABLE} -c "import importlib.resources as r; assert r.files('vgf_lib').joinpath('binaries/lib/libvgf.a').is_file()" COMMAND_ERROR_IS_FATAL ANY)
endif()

function(add_kernels library operators)
  string(REPLACE "," ";" operators "${operators}")
  list(LENGTH operators count)
  math(EXPR bytes "${count} * 20000")
  list(JOIN operators "\", \"" names)
  set(names "\"${names}\"")
  configure_file(kernels.c.in ${library}.c)
  add_library(${library} OBJECT ${CMAKE_BINARY_DIR}/${library}.c)
endfunction()
# The stock runner links every kernel, whatever is selected. Only builds that add to the runner pay for compiling them.
if(DEFINED CMAKE_PROJECT_executorch_INCLUDE)
  add_kernels(portable_ops_lib "aten::add.out,aten::mul.out,aten::sin.out")
  list(APPEND libraries portable_ops_lib)
endif()
if(EXECUTORCH_SELECT_OPS_LIST)
  add_kernels(executorch_selected_kernels "${EXECUTORCH_SELECT_OPS_LIST}")
endif()

if(EXECUTORCH_BUILD_EXECUTOR_RUNNER)
  add_executable(executor_runner examples/executor_runner.c format.h)
  target_include_directories(executor_runner PRIVATE ${CMAKE_BINARY_DIR})
  target_compile_definitions(executor_runner PRIVATE
    LOGGING=$<BOOL:${EXECUTORCH_ENABLE_LOGGING}> XNNPACK=$<BOOL:${EXECUTORCH_BUILD_XNNPACK}>)
  target_link_libraries(executor_runner ${libraries})
  set_target_properties(executor_runner PROPERTIES LINKER_LANGUAGE CXX)
endif()
