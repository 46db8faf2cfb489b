if(NOT FBJNI_VERSION)
  set(FBJNI_VERSION 0.7.0)
endif()
set(FBJNI_AAR_URL
    https://maven.invalid/fbjni/${FBJNI_VERSION}/fbjni-${FBJNI_VERSION}.aar
)
if(NOT EXISTS ${CMAKE_CURRENT_BINARY_DIR}/third-party/fbjni/fbjni.aar)
  message(FATAL_ERROR "Here the real build would download ${FBJNI_AAR_URL}")
endif()
