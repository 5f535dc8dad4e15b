option(PLAIT_CUDA "Build the CUDA back end where a toolkit is found" ON)
if(PLAIT_CUDA)
  find_package(CUDAToolkit 13 QUIET GLOBAL)
endif()
add_subdirectory(kernels)

# The decisions that need no GPU, so that they are tested everywhere.
plait_library(plait_cuda_planning SOURCES copies.cpp data_sheets.cpp gpu_assignment.cpp waits.cpp nccl/cliques.cpp
              DEPENDS plait_cuda_launches)

if(NOT PLAIT_CUDA OR NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA 13 toolkit: building without the CUDA back end")
  return()
endif()

plait_library(plait_cuda_status SOURCES handles.cpp status.cpp DEPENDS plait_support CUDA::cudart)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT NCCL_INCLUDE_DIR)
  message(WARNING "CUDA was found but nccl.h was not (set NCCL_INCLUDE_DIR): building without the CUDA back end")
  return()
endif()

plait_op_table(ops ops runtime/cuda/library_op.h plait::cuda LibraryOpFactory libraryOps library_ops)
add_library(plait_cuda MODULE
  ${ops} backend.cpp call.cpp caller_stream.cpp primary_context.cpp device.cpp library.cpp
  links.cpp local_collective.cpp memsets.cpp module.cpp partition.cpp pinned_memory.cpp gpu_context.cpp steps.cpp
  matmul/cublas.cpp matmul/race.cpp matmul/stand_in.cpp matmul/tuner.cpp
  nccl/api.cpp nccl/bf16_sums.cpp nccl/collective.cpp nccl/communicators.cpp nccl/exchanged_sum.cpp
  nccl/network.cpp nccl/watchdog.cpp nccl/worker.cpp nccl/world.cpp)
plait_configure_target(plait_cuda)
set_target_properties(plait_cuda PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 14)
target_include_directories(plait_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
# The driver comes first: where it is missing, loading fails before the large libraries are read.
target_link_libraries(plait_cuda PRIVATE CUDA::cuda_driver plait_cuda_planning plait_cuda_kernels plait_cuda_status
                      plait_rendezvous CUDA::cublasLt Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(plait_cuda PRIVATE ${PLAIT_NO_UNDEFINED})

add_subdirectory(cudnn)
