plait_library(plait_codegen_memory SOURCES memory/hazards.cpp memory/occupancy.cpp memory/packing.cpp DEPENDS plait_plan)

add_subdirectory(ir)
plait_tablegen(generated passes.td passes.h.inc -gen-pass-decls -name=Codegen)
plait_mlir_library(plait_codegen
  SOURCES ${generated} to_plan.cpp emit/emit.cpp emit/entry.cpp emit/launch.cpp emit/tables.cpp
          lower/bufferize.cpp lower/calls.cpp lower/collectives.cpp lower/destinations.cpp lower/entry.cpp
          lower/entry_writer.cpp lower/kernels.cpp lower/lowering.cpp lower/matmul.cpp lower/program.cpp lower/ref.cpp
          lower/states.cpp lower/uses.cpp
          memory/allocate.cpp memory/arenas.cpp memory/assign_streams.cpp memory/insert_waits.cpp
          memory/pair_epilogues.cpp memory/steps.cpp
  DEPENDS plait_plan_dialect plait_module_pass plait_codegen_memory plait_codegen_cuda)
# Each library is a single translation unit, which compiles in a fraction of the time of many that read the same headers.
set_target_properties(plait_codegen plait_codegen_memory PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
