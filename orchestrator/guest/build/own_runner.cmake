# Joins ExecuTorch's own build, and changes its executor_runner once that is defined.
#
#   OWN_PROGRAM    a file with `main`, in the place of the stock one
#   OWN_SOURCES    further files, and OWN_FOLDERS where their headers are
#   OWN_LEFT_OUT   libraries that a second program, selected_runner, does without
#
# The stock runner links every kernel whatever is selected. It stays as it is, to measure the saving against.

function(_own_runner)
  if(NOT TARGET executor_runner)
    return()
  endif()
  if(OWN_PROGRAM)
    set_property(TARGET executor_runner PROPERTY SOURCES "${OWN_PROGRAM}")
  endif()
  target_sources(executor_runner PRIVATE ${OWN_SOURCES})
  target_include_directories(executor_runner PRIVATE ${OWN_FOLDERS})
  if(NOT OWN_LEFT_OUT)
    return()
  endif()

  add_executable(selected_runner)
  foreach(name SOURCES COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_property(value TARGET executor_runner PROPERTY ${name})
    set_property(TARGET selected_runner PROPERTY ${name} "${value}")
  endforeach()
  get_property(libraries TARGET executor_runner PROPERTY LINK_LIBRARIES)
  list(REMOVE_ITEM libraries ${OWN_LEFT_OUT})
  if(TARGET executorch_selected_kernels)
    list(APPEND libraries executorch_selected_kernels)
  elseif(EXECUTORCH_SELECT_OPS_LIST)
    message(FATAL_ERROR "this revision has no selective build: it ignores EXECUTORCH_SELECT_OPS_LIST")
  endif()
  target_link_libraries(selected_runner ${libraries})
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _own_runner)
