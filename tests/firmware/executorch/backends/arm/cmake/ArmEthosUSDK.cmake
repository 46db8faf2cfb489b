if(NOT FETCH_ETHOS_U_CONTENT STREQUAL OFF)
  message(FATAL_ERROR "The platform would be fetched")
endif()
file(READ ${ETHOS_SDK_PATH}/core_software/core_driver/README driver)
