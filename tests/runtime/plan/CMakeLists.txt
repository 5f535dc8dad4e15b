plait_test(plan_test SOURCES file_test.cpp verify_test.cpp DEPENDS plait_bind plait_sample_plan)
