plait_embed(embedded STEM families/*.json)
configure_file(family_files.cpp.in family_files.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/family_files.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

plait_library(plait_hub
  SOURCES captured.cpp config.cpp describe.cpp export.cpp expression.cpp family.cpp folder.cpp import.cpp
          lora_export.cpp lora_import.cpp lora_model.cpp low_rank.cpp parts.cpp peft.cpp rotary.cpp scope.cpp
          settings.cpp shards.cpp weights.cpp ${CMAKE_CURRENT_BINARY_DIR}/family_files.cpp
  DEPENDS plait_checkpoint_files plait_frontend plait_initializer plait_io)
target_compile_options(plait_hub PRIVATE -O1)
# Its loops run over every weight of a model, once for each rank.
set_source_files_properties(low_rank.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O3)
set_target_properties(plait_hub PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
