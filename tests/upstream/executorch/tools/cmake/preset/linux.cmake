include(${PROJECT_SOURCE_DIR}/tools/cmake/preset/llm.cmake)
set_overridable_option(EXECUTORCH_ENABLE_LOGGING ON)
