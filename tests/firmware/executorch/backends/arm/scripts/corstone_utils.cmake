function(fetch_ethos_u_content)
  set(ethos_u_base_tag "26.02")
  FetchContent_Declare(ethos_u GIT_REPOSITORY
    @ORIGINS@/ethos-u
  )
  set(core_platform_base_rev "v1")
endfunction()

# As in the real one, two configs add the platform's folder again, and the U85 has nothing for Shared_Sram.
function(configure_timing_adapters SYSTEM_CONFIG MEMORY_MODE)
  if(SYSTEM_CONFIG MATCHES "Ethos_U55_High_End_Embedded")
    if(MEMORY_MODE MATCHES "Shared_Sram")
      add_compile_definitions(ETHOSU_TA_MAXR_0=8 ETHOSU_TA_RLATENCY_1=64)
    elseif(MEMORY_MODE MATCHES "Sram_Only")
      add_compile_definitions(ETHOSU_TA_MAXR_0=8 ETHOSU_TA_RLATENCY_1=32)
    endif()
  elseif(SYSTEM_CONFIG MATCHES "Ethos_U55_Deep_Embedded")
    add_subdirectory(${ETHOS_SDK_PATH}/core_platform/targets/corstone-300 target)
  elseif(SYSTEM_CONFIG STREQUAL "Ethos_U65_High_End")
    if(MEMORY_MODE MATCHES "Sram_Only")
      add_compile_definitions(ETHOSU_TA_MAXR_0=16 ETHOSU_TA_RLATENCY_1=32)
    endif()
  elseif(SYSTEM_CONFIG MATCHES "Ethos_U85_SYS_DRAM_Low")
    add_subdirectory(${ETHOS_SDK_PATH}/core_platform/targets/corstone-320 target)
  elseif(SYSTEM_CONFIG STREQUAL "Ethos_U85_SYS_DRAM_Mid"
         OR SYSTEM_CONFIG STREQUAL "Ethos_U85_SYS_DRAM_High"
  )
    if(MEMORY_MODE MATCHES "^Dedicated_Sram($|_)")
      add_compile_definitions(
        ETHOSU_TA_MAXR_0=8 # ETHOSU_TA_MAXR_0=4 is slower.
        ETHOSU_TA_RLATENCY_1=500
      )
    elseif(MEMORY_MODE MATCHES "Sram_Only")
      add_compile_definitions(ETHOSU_TA_MAXR_0=8 ETHOSU_TA_RLATENCY_1=32)
    endif()
  else()
    message(FATAL_ERROR "Unsupported SYSTEM_CONFIG: ${SYSTEM_CONFIG}")
  endif()
  if(MEMORY_MODE MATCHES "Sram_Only")
    add_compile_definitions(NPU_QCONFIG=1)
  endif()
endfunction()
