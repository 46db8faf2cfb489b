set(CMSIS_NN_VERSION
    "v7.0.0"
    CACHE STRING "What to download")
if(NOT EXISTS ${CMSIS_NN_LOCAL_PATH}/README)
  message(FATAL_ERROR "Here the real build would clone CMSIS-NN")
  FetchContent_Declare(cmsis_nn GIT_REPOSITORY @ORIGINS@/CMSIS-NN GIT_TAG ${CMSIS_NN_VERSION})
endif()
