find_package(CLI11 REQUIRED)

# The commands use the two public APIs and support/, and nothing else: tests/cli links them to the shared libraries.
plait_library(plait_commands SOURCES
  bench.cpp calibrate.cpp check.cpp checker.cpp command_line.cpp compile.cpp console.cpp difference.cpp
  doctor.cpp evaluation.cpp hub.cpp inspect.cpp opening.cpp plan.cpp progress.cpp random_batch.cpp run.cpp
  failure.cpp self_test_links.cpp self_test_models.cpp skipped_steps.cpp stop_signal.cpp
  event_file.cpp expert_load.cpp table.cpp throughput.cpp trace.cpp train.cpp trainer.cpp training_log.cpp
  DEPENDS plait_json CLI11::CLI11)
# It runs for a millisecond, and takes three times as long to compile with optimisation.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

# Linked statically, so that the one file can be copied to another machine.
add_executable(plait main.cpp)
plait_configure_target(plait)
target_link_libraries(plait PRIVATE plait_commands plait_compiler plait_runtime_static)
# It loads these, and libzip, when it needs them.
set_target_properties(plait PROPERTIES INSTALL_RPATH $ORIGIN/../lib BUILD_WITH_INSTALL_RPATH ON)
foreach(module IN ITEMS plait_cuda plait_cudnn plait_mpi)
  if(TARGET ${module})
    add_dependencies(plait ${module})
  endif()
endforeach()
