plait_mlir_library(plait_layers
  SOURCES checks.cpp context.cpp experts.cpp functions.cpp lora.cpp registry.cpp routed_rows.cpp states.cpp windows.cpp
          convolution.cpp einsum.cpp indexing.cpp interpolation.cpp mathematics.cpp pooling.cpp positions.cpp recurrent.cpp
          attention.cpp buffers.cpp elementwise.cpp losses.cpp normalization.cpp reductions.cpp shapes.cpp weighted.cpp
  DEPENDS plait_formats plait_ir)
set_target_properties(plait_layers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
