plait_test(property_test
  SOURCES arithmetic_test.cpp finer_mesh.cpp gradients_test.cpp model_builder.cpp random_experts.cpp random_layers.cpp
          random_positions.cpp random_trial.cpp strategies_test.cpp trial.cpp verdict.cpp
  DEPENDS plait_compiler plait_ir plait_json plait_runtime_static)
