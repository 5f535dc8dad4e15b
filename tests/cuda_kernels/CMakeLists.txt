plait_library(plait_emulator
  SOURCES emulator/backend.cpp emulator/gpu.cpp emulator/machine.cpp
  DEPENDS plait_codegen_cuda plait_cuda_launches ${CMAKE_DL_LIBS})
set_target_properties(plait_emulator PROPERTIES UNITY_BUILD ON)
# The emulator's hardware.cuh and warp.cuh come first on the include path.
string(JOIN " " compiler "'${CMAKE_CXX_COMPILER}'" -std=c++17 -O0 -w -shared -fPIC -fvisibility=hidden -fno-exceptions
       -DPLAIT_DEVICE_CODE
       "-I'${CMAKE_CURRENT_SOURCE_DIR}/emulator/device'" "-I'${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/device'")
target_compile_definitions(plait_emulator PRIVATE "PLAIT_EMULATOR_COMPILER=\"${compiler}\""
                           PLAIT_SANITIZED=${PLAIT_SANITIZED})

plait_test(cuda_kernels_test
  SOURCES disk_cache_test.cpp emulated_test.cpp generator_test.cpp packed_convolution_test.cpp
  DEPENDS plait_emulator)

if(TARGET plait-kernels)
  add_test(NAME HandWrittenKernelsCompile COMMAND plait-kernels check 90)
  # Those of format 1 take their prelude from the headers that are frozen beside its reader.
  file(GLOB_RECURSE plans CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/compatibility/*.plan)
  add_test(NAME KernelsOfOldPlansCompile COMMAND plait-kernels check 80 ${plans})
endif()
