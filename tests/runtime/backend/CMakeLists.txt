plait_test(backend_test
  SOURCES attention_test.cpp backend_test.cpp devices_test.cpp experts_test.cpp fp8_test.cpp hopper_matmul_test.cpp
          kernel_builder.cpp layers_test.cpp memory_model.cpp operations_test.cpp positions_test.cpp programs_test.cpp
          reference.cpp reference_experts.cpp reference_program.cpp rig.cpp
  DEPENDS plait_bind plait_codegen_cuda plait_cpu plait_emulator plait_exec)
# These run for longer than they take to optimise.
set_source_files_properties(backend_test.cpp memory_model.cpp reference.cpp reference_experts.cpp reference_program.cpp
                            rig.cpp PROPERTIES COMPILE_OPTIONS -O1)
