// A training loop of one's own for examples/generator-critic: alternate MODEL STRATEGY DATA CHECKPOINT
//
// The critic skips every other batch while it is far ahead. The same program runs under mpirun, and resumes where it
// stopped.
#include <plait/compiler.h>
#include <plait/data.h>
#include <plait/executor.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 5) throw plait::InputError("usage: alternate MODEL STRATEGY DATA CHECKPOINT");
  const std::string checkpoint = argv[4];
  const plait::Compiled compiled =
      plait::compile(plait::Source::fromFile(argv[1]), {.strategy = plait::Source::fromFile(argv[2])});
  const plait::Plan plan = plait::Plan::fromBytes(compiled.plan);

  plait::Executor executor(plan, {.shareGpus = true, .job = plait::Job::fromLauncher()});
  plait::Loader loader(plait::DataSet(plan, {"fit_critic", "fit_generator"}, {{argv[3]}}), {.shuffle = true});
  if (plait::isCheckpoint(checkpoint)) loader.seek(executor.loadCheckpoint(checkpoint).position);

  for (int64_t epoch = loader.epoch(); epoch < 3; ++epoch) {
    executor.setLearningRate("fit_generator", 0.01 / static_cast<double>(epoch + 1));
    plait::Result critic;
    plait::Result generator;
    for (bool criticTrains = true; loader.epoch() == epoch; criticTrains = !criticTrains || critic.loss > 1) {
      const plait::Batch& batch = loader.next();
      const plait::CallOptions options{.step = executor.step() + 1};
      if (criticTrains) critic = executor.call("fit_critic", batch.arguments, options);
      generator = executor.call("fit_generator", batch.arguments, options);
    }
    executor.saveCheckpoint(checkpoint, loader.position());
    if (executor.job().rank() == 0) {
      std::cout << "epoch " << epoch + 1 << ": critic " << critic.loss << ", generator " << generator.loss << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
