plait_library(plait_simulator SOURCES cluster.cpp costs.cpp presets.cpp price_list.cpp pricing.cpp processor.cpp simulate.cpp
              DEPENDS plait_plan plait_json)
set_target_properties(plait_simulator PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
