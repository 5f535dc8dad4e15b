plait_tablegen(generated passes.td passes.h.inc -gen-pass-decls -name=Plait)
plait_mlir_library(plait_module_pass SOURCES ${generated} module_pass.cpp DEPENDS plait_ir)

plait_mlir_library(plait_passes
  SOURCES chunking/chunk_loss.cpp chunking/collective_matmul.cpp chunking/overlap_collectives.cpp
          chunking/row_chunks.cpp graph/merge_adapters.cpp
          graph/differentiate.cpp graph/expand_composites.cpp graph/merge_projections.cpp graph/merge_slices.cpp
          graph/count_flops.cpp graph/keep_channels_last.cpp graph/lower_precision.cpp graph/recompute.cpp
          graph/hoist_slices.cpp schedule/context_overlap.cpp
          graph/quantize_matmuls.cpp graph/select_fp8.cpp
          optimizer/apply_optimizer.cpp optimizer/expand_sum_squares.cpp optimizer/fixed_settings.cpp
          optimizer/multi_tensor.cpp optimizer/orthogonalize.cpp optimizer/update_counters.cpp
          optimizer/update_rules.cpp
          partition/choose.cpp partition/conversion.cpp partition/cut.cpp partition/fallbacks.cpp partition/localize.cpp
          partition/experts.cpp partition/outlook.cpp partition/partition.cpp partition/place.cpp partition/query_ranges.cpp
          partition/reshard.cpp partition/sequences.cpp partition/shard_states.cpp partition/stage_cuts.cpp
          schedule/bucket_collectives.cpp schedule/form_fragments.cpp schedule/schedule.cpp
          schedule/tied_weights.cpp schedule/timeline.cpp schedule/timetables.cpp
  DEPENDS plait_module_pass plait_fusion)

plait_mlir_library(plait_fusion
  SOURCES fusion/fusions.cpp fusion/windows.cpp fusion/fuse.cpp fusion/graph.cpp fusion/local_maxima.cpp
          fusion/prepare.cpp fusion/regions.cpp fusion/row_limits.cpp
          fusion/convolutions.cpp fusion/rematerialize.cpp fusion/variances.cpp
  DEPENDS plait_module_pass)
set_target_properties(plait_fusion PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
