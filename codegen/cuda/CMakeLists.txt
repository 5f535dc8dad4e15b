plait_cuda_prelude(prelude ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/device codegen/cuda/prelude.h
                   plait::codegen::cudaPrelude)
plait_library(plait_codegen_cuda
  SOURCES ${prelude} analysis.cpp epilogue.cpp facts.cpp flat_kernel.cpp generate.cpp persistent_kernel.cpp mapping.cpp row_passes.cpp printer.cpp
          rows.cpp looped_kernel.cpp sums.cpp values.cpp
  DEPENDS plait_plan)
# One translation unit compiles in a fraction of the time of twelve that each read the same headers.
set_target_properties(plait_codegen_cuda PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(plait_codegen_cuda PRIVATE -O1)
