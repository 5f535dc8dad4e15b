plait_test(cuda_planning_test SOURCES planning_test.cpp waits_test.cpp DEPENDS plait_cuda_planning)

if(TARGET plait_cuda)
  plait_test(cuda_executor_test SOURCES executor_test.cpp
             DEPENDS plait_sample_plan plait_codegen_cuda plait_runtime_static CUDA::cudart)
  add_dependencies(cuda_executor_test plait_cuda)
endif()
