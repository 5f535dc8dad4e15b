# What prepares launches needs no toolkit, so the tests can run it on an emulated GPU anywhere.
plait_op_table(ops ops runtime/cuda/kernels/operations.h plait::cuda KernelOp kernelOps ops)
plait_library(plait_cuda_launches
  SOURCES ${ops} bucket.cpp chain.cpp combine.cpp disk_cache.cpp generated.cpp hopper_attention.cpp
          hopper_matmul.cpp launch_list.cpp operations.cpp packed_convolution.cpp sources.cpp ../matmul/gemm.cpp
  DEPENDS plait_bind)
set_target_properties(plait_cuda_launches PROPERTIES UNITY_BUILD ON)

if(NOT PLAIT_CUDA OR NOT CUDAToolkit_FOUND)
  return()
endif()

plait_embed(embedded FILENAME device/*.cuh)
configure_file(device_headers.cpp.in device_headers.cpp @ONLY)

# The target CUDA::nvrtc would bring in the driver, which NVRTC does not need and a machine without a GPU lacks.
plait_library(plait_cuda_compiler
  SOURCES compiler.cpp ${CMAKE_CURRENT_BINARY_DIR}/device_headers.cpp
  DEPENDS plait_cuda_launches CUDA::toolkit ${CUDA_nvrtc_LIBRARY} Threads::Threads)

plait_library(plait_cuda_kernels SOURCES cuda_gpu.cpp kernels.cpp DEPENDS plait_cuda_compiler plait_cuda_status)
