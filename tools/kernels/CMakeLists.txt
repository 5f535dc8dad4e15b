if(NOT TARGET plait_cuda_kernels)
  return()
endif()

add_executable(plait-kernels check.cpp main.cpp time.cpp uses.cpp words.cpp)
plait_configure_target(plait-kernels)
set_target_properties(plait-kernels PROPERTIES UNITY_BUILD ON)
target_compile_options(plait-kernels PRIVATE -O0)
target_link_libraries(plait-kernels PRIVATE plait_codegen_cuda plait_cuda_kernels)
