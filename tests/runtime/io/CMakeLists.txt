plait_test(io_test SOURCES io_test.cpp permutation_test.cpp DEPENDS plait_io)
