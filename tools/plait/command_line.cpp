// Every option and its help. CLI11 is slow to compile, so no other file includes it.
#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <memory>

#include "plait/system.h"
#include "support/text.h"
#include "tools/plait/commands.h"

namespace plait::cli {
namespace {

constexpr const char* kCompileGroup = "Compile options, for a model";
constexpr const char* kRunGroup = "Run options";

template <typename Number>
Number parseNumber(const std::string& option, const std::string& text, Number least) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(value >= least) || std::isinf(value)) {
    throw InputError(fmt::format("{} is {}, expected {} number of at least {}", option, quote(text),
                                 std::is_integral_v<Number> ? "a whole" : "a", least));
  }
  return value;
}

/// A number of bytes, or of KB, MB or GB, which are powers of 1,000.
int64_t parseBytes(const std::string& option, const std::string& text) {
  const std::map<std::string, double> units = {{"", 1}, {"KB", 1e3}, {"MB", 1e6}, {"GB", 1e9}};
  double count = 0;
  const auto unit = units.find(std::from_chars(text.data(), text.data() + text.size(), count).ptr);
  constexpr double kLargest = 1e18;
  if (unit == units.end() || !(count * unit->second >= 1))
    throw InputError(fmt::format("{} is {}, expected a size such as 500MB or 5GB", option, quote(text)));
  return static_cast<int64_t>(std::min(count * unit->second, kLargest));
}

/// Declares the options of one section of a command's help.
class Section {
 public:
  Section(CLI::App& app, std::string title) : app_(app), title_(std::move(title)) {}

  CLI::Option* each(const std::string& name, const char* value, const std::string& help,
                    const std::function<void(const std::string&)>& take) {
    const auto takeAll = [take, name](const CLI::results_t& texts) {
      for (const std::string& text : texts) {
        if (text.empty()) throw InputError("" + name + " is empty");
        take(text);
      }
      return true;
    };
    return app_.add_option(name, CLI::callback_t(takeAll), help)->type_name(value)->group(title_);
  }

  CLI::Option* repeated(const std::string& name, const char* value, const std::string& help,
                        const std::function<void(const std::string&)>& take) {
    return each(name, value, help + " (repeatable)", take)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  CLI::Option* text(const std::string& name, const char* value, std::string& target, const std::string& help) {
    return each(name, value, help, [&target](const std::string& text) { target = text; });
  }

  CLI::Option* list(const std::string& name, const char* value, std::vector<std::string>& target,
                    const std::string& help) {
    return repeated(name, value, help, [&target](const std::string& text) { target.push_back(text); });
  }

  /// `least` also gives the number's type.
  template <typename Target, typename Number>
  CLI::Option* number(const std::string& name, Target& target, Number least, const std::string& help) {
    return each(name, std::is_integral_v<Number> ? "N" : "X", help,
                [&target, name, least](const std::string& text) { target = parseNumber(name, text, least); });
  }

  CLI::Option* choice(const std::string& name, const std::vector<std::string>& choices, const std::string& help,
                      const std::function<void(const std::string&)>& take) {
    const std::string all = CLI::detail::join(choices, "|");
    return each(name, all.c_str(), help, [=](const std::string& text) {
      if (std::ranges::find(choices, text) == choices.end()) {
        throw InputError(fmt::format("{} is {}, expected {}{}", name, quote(text), all, suggestion(text, choices)));
      }
      take(text);
    });
  }

  CLI::Option* format(std::string& target, const std::vector<std::string>& choices) {
    return choice("--format", choices, "How to print (default: text)", [&target](auto& text) { target = text; });
  }

  CLI::Option* flag(const std::string& name, bool& target, const std::string& help) {
    return app_.add_flag_callback(name, [&target] { target = true; }, help)->group(title_);
  }

 private:
  CLI::App& app_;
  std::string title_;
};

constexpr int64_t kZero = 0;
constexpr int64_t kOne = 1;

/// The compile options that are no part of a strategy.
void addModelOptions(Section& section, PlanOptions& plan) {
  CompileOptions& compile = plan.compile;
  section.repeated("--set", "NAME=N", "Override one of the model's sizes", [&compile](const std::string& text) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos) throw InputError("--set is " + quote(text) + ", expected NAME=N");
    const std::string name = text.substr(0, equals);
    compile.sizes.emplace_back(name, parseNumber("--set " + printable(name), text.substr(equals + 1), kZero));
  });
  section.choice("--precision", {kPrecisions.begin(), kPrecisions.end()}, "Of matmuls and activations (default: f32)",
                 [&compile](const std::string& name) { compile.flags.precision = compile.precision = name; });
  section.choice("--optimizer", {kOptimizers.begin(), kOptimizers.end()}, "Replace the update rule, but not its rate",
                 [&compile](const std::string& name) { compile.optimizer.type = name; });
  section.number("--clip-grad-norm", compile.optimizer.clipGradNorm, 0.0, "Largest gradient norm; 0 for no clipping");
  section.each("--cluster", "NAME", "To predict times for: dgx-a100-80gb, dgx-h100 or a file",
               [&compile](const std::string& name) { compile.cluster = Source{name}; });
}

void addPlanOptions(CLI::App& app, PlanOptions& plan, bool modelOnly = false) {
  Section(app, "Positionals")
      .text(modelOnly ? "MODEL" : "PLAN", "", plan.path, modelOnly ? "A model file" : "A plan file, or a model file")
      ->required();
  Section section(app, kCompileGroup);
  CompileOptions& compile = plan.compile;
  StrategyFlags& flags = compile.flags;
  section.each("--strategy", "FILE", "Where each layer runs (default: one device)",
               [&compile](const std::string& path) { compile.strategy = Source::fromFile(path); });
  section.number("--dp", flags.dp, kOne, "Data replicas");
  section.number("--cp", flags.cp, kOne, "Context shards: devices that share each sequence");
  section.number("--tp", flags.tp, kOne, "Tensor shards");
  section.number("--ep", flags.ep, kOne,
                 "Expert shards: of a stage's devices, how many share out each layer's experts");
  section.number("--pp", flags.pp, kOne, "Pipeline stages, cut by cost");
  section.number("--microbatches", flags.microbatches, kOne, "Parts of the global batch");
  section.choice("--schedule", {kSchedules.begin(), kSchedules.end()}, "The pipeline's order (default: 1f1b)",
                 [&flags](const std::string& name) { flags.schedule = name; });
  section.number("--virtual-stages", flags.virtualStages, kOne, "Stages on each device, for the interleaved schedule");
  section.number("--zero", flags.zero, kZero,
                 "Shard over replicas: 1 optimizer state, 2 also gradients, 3 also weights");
  section.number("--zero-group", flags.zeroGroup, kOne, "Shard among N neighbouring replicas only, such as a node's");
  section.flag("--sequence-parallel", flags.sequenceParallel, "Shard activations between tensor-sharded regions");
  section.number("--bucket-mb", flags.bucketMb, 0.0, "Size of a gradient all-reduce bucket (default: 25)");
  app.add_flag("--recompute")
      ->description("Compute repeated modules again for the backward pass; --recompute=PATTERN chooses layers")
      ->group(kCompileGroup)
      ->each([&flags](const std::string& pattern) {
        if (!flags.recompute) flags.recompute.emplace();
        if (pattern != "true") flags.recompute->push_back(pattern);  // CLI11's value for a bare flag.
      });
  section.flag("--recompute-cheap", flags.recomputeCheap, "Compute norms and activations again, but no matmul");
  section.number("--tp-chunks", flags.tpChunks, kOne,
                 "Overlap tensor shards' traffic with matmuls in N chunks (default: by size)");
  section.number("--loss-chunks", flags.lossChunks, kOne, "Make the logits in N chunks of rows (default: by size)");
  const std::vector<CLI::Option*> byHand =
      app.get_options([](CLI::Option* option) { return option->get_group() == kCompileGroup; });
  CLI::Option* automatic =
      app.add_flag("--auto")->description("Let the planner choose the strategy")->group(kCompileGroup);
  automatic->needs(section.number("--devices", plan.devices, kOne, "For --auto: the most to use")->needs(automatic));
  for (CLI::Option* option : byHand) automatic->excludes(option);
  addModelOptions(section, plan);
  section.text("--dump-ir", "DIR", compile.dumpIr, "Write the MLIR after each pass");
  app.parse_complete_callback([&app, &plan] {
    for (const CLI::Option* option : app.parse_order()) {
      if (option->get_group() == kCompileGroup) plan.compileFlag = option->get_name();
    }
  });
}

/// The compile options that change only the numbers of an update, and not what it costs.
void addUpdateOptions(CLI::App& app, OptimizerFlags& flags) {
  Section section(app, kCompileGroup);
  section.number("--weight-decay", flags.weightDecay, 0.0, "Of all parameters that the model does not exempt");
  section.each("--betas", "X,Y", "Of Adam and AdamW", [&flags](const std::string& text) {
    const std::vector<std::string> betas = CLI::detail::split(text, ',');
    if (betas.size() != 2) throw InputError("--betas is " + quote(text) + ", expected two numbers, as in 0.9,0.95");
    flags.betas = {parseNumber("--betas", betas[0], 0.0), parseNumber("--betas", betas[1], 0.0)};
  });
  section.choice("--lr-schedule", {kRateSchedules.begin(), kRateSchedules.end()}, "The rate's course after the warm-up",
                 [&flags](const std::string& name) { flags.schedule = name; });
  section.number("--warmup", flags.warmup, kZero, "Steps in which the rate rises");
  section.number("--decay-steps", flags.decaySteps, kOne, "For wsd: the last steps, in which the rate falls");
  section.number("--final-lr-ratio", flags.finalFactor, 0.0, "The last rate, as a share of the highest");
}

void addRunOptions(CLI::App& app, RunOptions& run) {
  Section section(app, kRunGroup);
  ExecutorOptions& executor = run.executor;
  CLI::Option* weights = section.text("--weights", "PATH", run.weights, "A safetensors file or a checkpoint folder");
  section.list("--init", "PATTERN", run.init, "Initialise these weights instead of loading them")->needs(weights);
  section.text("--base-weights", "PATH", executor.baseWeights, "Where a LoRA checkpoint's base weights have moved");
  section.number("--seed", run.seed, kZero, "Of initial weights, dropout and data order (default: 0)");
  section.choice("--backend", {"cpu", "cuda"}, "Default: cuda where there is a GPU",
                 [&executor](auto& name) { executor.backend = name == "cpu" ? BackendKind::Cpu : BackendKind::Cuda; });
  section.each("--gpus", "LIST", "The GPU of each plan device, as in 0,2,3", [&executor](const std::string& list) {
    for (const std::string& gpu : CLI::detail::split(list, ',')) executor.gpus.push_back(parseNumber("--gpus", gpu, 0));
  });
  section.flag("--share-gpus", executor.shareGpus, "Let devices share a GPU where there are too few");
  section.number("--partition-gpus", executor.partitionsPerGpu, 1, "Cut each GPU into N sets of multiprocessors");
  section.choice("--bf16-sums", {"auto", "exchange", "nccl"},
                 "How GPUs add bf16; nccl may round every term (default: auto, which adds in f32)",
                 [&executor](auto& name) {
                   if (name != "auto") executor.bf16Sums = name == "nccl" ? Bf16Sums::Nccl : Bf16Sums::Exchange;
                 });
  section.choice("--matmuls", {"fastest", "cublas", "own"},
                 "Whose bf16 matmuls and attention run on Hopper GPUs (default: fastest)", [&executor](auto& name) {
                   if (name != "fastest") executor.matmuls = name == "own" ? MatmulKernels::Own : MatmulKernels::Cublas;
                 });
  app.add_flag_callback(
         "--no-cudnn", [&executor] { executor.cudnn = false; }, "Use only Plait's own attention, which can be slower")
      ->group(kRunGroup);
  section.number("--threads", executor.threads, 1, "CPU threads for arithmetic (default: one a core)");
  section.number("--timeout", executor.timeoutSeconds, 0.001, "Seconds to wait for another process (default: 600)");
  section.number("--stress", executor.stressSeed, kOne, "Delay CPU streams and poison free memory, from this seed");
  section.text("--trace", "FILE", run.trace, "Write one step's timeline, for ui.perfetto.dev");
}

void addDataOptions(Section& section, DataOptions& data, const std::string& prefix = "--",
                    const std::string& purpose = "") {
  section.list(prefix + "data", "[NAME=]FILE", data.files,
               "Safetensors, .npz, .npy, CSV, or a folder of shards" + purpose);
  section.list(prefix + "tokens", "FILE", data.tokens, "A token stream: .npy, .bin, text or a folder" + purpose);
}

/// These describe every token stream of a command.
void addTokenOptions(Section& section, const std::vector<DataOptions*>& streams) {
  section
      .choice("--token-type", {kTokenTypes.begin(), kTokenTypes.end()},
              "Of a stream without a header: uint8, or [u]int16, 32 or 64",
              [streams](const std::string& type) {
                for (DataOptions* data : streams) data->tokenType = type;
              })
      ->type_name("TYPE");
  section.choice("--token-labels", {"next", "same"}, "A stream's labels; 'same' if the model shifts them itself",
                 [streams](const std::string& which) {
                   for (DataOptions* data : streams)
                     data->tokenLabels = which == "next" ? TokenLabels::Next : TokenLabels::Same;
                 });
}

void declare(CLI::App& app, CompileCommand& command) {
  Section(app, "Options").text("-o,--output", "PLAN", command.output, "The plan file to write")->required();
  addPlanOptions(app, command.plan, /*modelOnly=*/true);
  addUpdateOptions(app, command.plan.compile.optimizer);
}

void declare(CLI::App& app, TrainCommand& command) {
  Section section(app, "Options");
  addDataOptions(section, command.data);
  addTokenOptions(section, {&command.data, &command.evalData});
  section.list("--entry", "NAME", command.entries, "Run in order on each batch; default: the first that trains");
  CLI::Option* steps = section.number("--steps", command.steps, kZero, "Total steps, resumed ones included");
  section.number("--epochs", command.epochs, kOne, "Total passes over the data (default: 1)")->excludes(steps);
  section.number("--lr", command.learningRate, 0.0, "Learning rate (default: the model's)");
  section.text("--optimizer-state", "FILE", command.optimizerState, "Start from the state that capture has written");
  section.flag("--no-shuffle", command.noShuffle, "Take rows in the file's order");
  section.text("--log", "FILE", command.log, "Write one JSON object a line, per step and entry");
  section.text("--tensorboard", "DIR", command.tensorboard, "Write the same as an event file for TensorBoard");
  section.number("--peak-tflops", command.peakTflops, 1e-6, "One device's peak rate (default: the GPU's data sheet)");
  CLI::Option* save = section.text("--save", "DIR", command.save, "Write a checkpoint; {step} in DIR keeps each one");
  section.number("--save-every", command.saveEvery, kOne, "Also save every N steps, in the background")->needs(save);
  section.number("--keep-last", command.keepLast, kOne, "With {step}, keep only this run's N newest")->needs(save);
  section.flag("--blocking-saves", command.blockingSaves, "Stop for each save, and spare its host memory")->needs(save);
  CLI::Option* resume = section.text("--resume", "DIR", command.resume, "Go on from a checkpoint, of any strategy");
  section.text("--resume-if-present", "DIR", command.resumeIfPresent, "The same, or start anew")->excludes(resume);
  addDataOptions(section, command.evalData, "--eval-", ", to evaluate on");
  section.text("--eval-entry", "NAME", command.evalEntry, "Default: 'evaluate', else the first that evaluates");
  section.number("--eval-every", command.evalEvery, kOne, "Also evaluate every N steps");
  addRunOptions(app, command.run);
  addPlanOptions(app, command.plan);
  addUpdateOptions(app, command.plan.compile.optimizer);
}

void declare(CLI::App& app, RunCommand& command) {
  Section section(app, "Options");
  addDataOptions(section, command.data);
  addTokenOptions(section, {&command.data});
  section.text("--entry", "NAME", command.entry, "Default: the first that evaluates");
  section.text("-o,--out", "FILE", command.output, "Write the outputs as safetensors");
  section.format(command.format, {"text", "json"});
  addRunOptions(app, command.run);
  addPlanOptions(app, command.plan);
}

void declare(CLI::App& app, CheckCommand& command) {
  Section section(app, "Options");
  addDataOptions(section, command.data, "--", "; default: random data");
  addTokenOptions(section, {&command.data});
  section.list("--entry", "NAME", command.entries, "Default: all");
  section.number("--steps", command.steps, kOne, "Batches for each entry (default: 2)");
  section.number("--tolerance", command.tolerance, 0.0, "Largest relative difference (default: by precision)");
  section.flag("--all", command.all, "List every tensor, not only the ten that differ most");
  addRunOptions(app, command.run);
  app.remove_option(app.get_option("--trace"));
  addPlanOptions(app, command.plan, /*modelOnly=*/true);
  addUpdateOptions(app, command.plan.compile.optimizer);
}

void declare(CLI::App& app, BenchCommand& command) {
  Section section(app, "Options");
  section.text("--entry", "NAME", command.entry, "Default: the first that trains, else the first");
  section.format(command.format, {"text", "json"});
  section.number("--warmup", command.warmup, kZero, "Steps after the first that are not timed (default: 5)");
  section.number("--samples", command.samples, kOne, "Timings to take the median of (default: 15)");
  addRunOptions(app, command.run);
  addPlanOptions(app, command.plan);
}

void declare(CLI::App& app, InspectCommand& command) {
  Section section(app, "Options");
  section.text("--entry", "NAME", command.entry, "Default: the first that trains, else the first");
  section.format(command.format, {"text", "json", "listing", "dot", "trace", "html"});
  section.text("--measured", "FILE", command.measured,
               "A file of --trace, for the html report to show beside its prediction");
  section.text("-o,--output", "FILE", command.output, "Write to a file, not to standard output");
  addPlanOptions(app, command.plan);
}

void declare(CLI::App& app, ImportCommand& command) {
  Section(app, "Positionals").text("DIR", "", command.folder, "A folder with config.json and safetensors")->required();
  Section section(app, "Options");
  section.text("-o,--output", "OUT", command.output, "The folder for model.json and weights.safetensors")->required();
  section.choice("--head", {"lm", "classification", "token-classification"}, "Default: the model's own",
                 [&command](const std::string& name) { command.options.head = name; });
  section.number("--labels", command.options.labels, kOne, "Put on a new head with N classes; 1 for regression");
  section.number("--seed", command.options.seed, kZero, "Of a new head's and new adapters' weights (default: 0)");
  Section adapters(app, "LoRA");
  hub::LoraOptions& lora = command.options.lora;
  CLI::Option* rank = adapters.number("--lora", lora.rank, kOne, "Freeze the model, and train adapters of rank N");
  adapters.number("--lora-alpha", lora.alpha, 0.0, "Adapters are scaled by alpha / rank (default: 8)")->needs(rank);
  adapters.number("--lora-dropout", lora.dropout, 0.0, "Of each adapter's input (default: 0)")->needs(rank);
  const auto addTargets = [&lora](const std::string& names) {
    std::ranges::copy(CLI::detail::split(names, ','), std::back_inserter(lora.targets));
  };
  adapters.repeated("--lora-targets", "NAMES", "As in q_proj,v_proj; default: the blocks' linear layers", addTargets)
      ->needs(rank);
  adapters.text("--adapter", "DIR", command.options.adapter, "A PEFT adapter to put on the model");
}

void declare(CLI::App& app, ExportCommand& command) {
  Section(app, "Positionals").text("CHECKPOINT", "", command.checkpoint, "A checkpoint or a weights file")->required();
  Section section(app, "Options");
  section.text("--like", "DIR", command.like, "The folder that the model was imported from")->required();
  section.text("-o,--output", "OUT", command.output, "The folder to write")->required();
  section.flag("--merge", command.options.merge, "Add LoRA adapters to the weights, and write a whole model");
  section.text("--base-weights", "PATH", command.options.baseWeights,
               "Where a LoRA checkpoint's base weights have moved");
  section.choice("--dtype", {"f32", "bf16", "f16", "auto"}, "Of the weights; auto keeps DIR's (default: f32)",
                 [&command](const std::string& name) { command.options.dtype = name; });
  section.each(
      "--max-shard-size", "SIZE", "Of one file of weights (default: 50GB)",
      [&command](const std::string& text) { command.options.maxShardBytes = parseBytes("--max-shard-size", text); });
}

void declare(CLI::App& app, PlanCommand& command) {
  Section(app, "Positionals").text("MODEL", "", command.plan.path, "A model file")->required();
  Section section(app, "Options");
  section.number("--devices", command.plan.devices, kOne, "The most to use")->required();
  section.text("-o,--output", "STRATEGY", command.output, "The strategy file to write");
  section.text("--entry", "NAME", command.entry, "Default: the first that trains, else the first");
  section.format(command.format, {"text", "json"});
  addModelOptions(section, command.plan);
}

void declare(CLI::App& app, CalibrateCommand& command) {
  Section section(app, "Options");
  section.text("-o,--output", "CLUSTER", command.output, "The cluster file to write")->required();
  section.number("--devices", command.devices, kOne, "Default: every GPU or partition, or 2 on the CPU");
  section.text("--base", "NAME", command.base, "The cluster that gives what is not measured (default: dgx-h100)");
  addRunOptions(app, command.run);
  for (const char* name : {"--init", "--weights", "--base-weights", "--seed", "--timeout", "--stress", "--trace"}) {
    app.remove_option(app.get_option(name));
  }
}

void declare(CLI::App& app, DoctorCommand& command) {
  Section section(app, "Options");
  CLI::Option* test = section.flag("--test", command.test, "Test the links, small hybrid plans and cuDNN's attention");
  section.number("--devices", command.devices, kOne, "Default: one a process, else every GPU, else 4 on the CPU");
  addRunOptions(app, command.run);
  for (const char* name : {"--init", "--weights", "--base-weights", "--seed", "--stress", "--trace"}) {
    app.remove_option(app.get_option(name));
  }
  for (CLI::Option* option : app.get_options()) {
    if (option != test && option != app.get_help_ptr()) option->needs(test);
  }
}

template <typename Command>
void addCommand(CLI::App& app, Action& action, const char* name, const char* summary, const char* example) {
  const auto command = std::make_shared<Command>();
  CLI::App& parser = *app.add_subcommand(name, summary)->footer(std::string("Example:\n  ") + example);
  declare(parser, *command);
  parser.final_callback(
      [command, &action] { action = [command](Console& console) { return execute(*command, console); }; });
}

void addCommands(CLI::App& app, Action& action) {
  addCommand<CompileCommand>(app, action, "compile", "Compile a model and a strategy into a plan; needs no GPU",
                             "plait compile model.json --dp 2 --tp 2 --pp 2 --microbatches 4 -o model.plan");
  addCommand<TrainCommand>(
      app, action, "train", "Train on a data set",
      "plait train model.json --dp 2 --data train.csv --eval-data test.csv --epochs 15 --save out");
  addCommand<RunCommand>(app, action, "run", "Run an entry over a data set; print its metrics, save its outputs",
                         "plait run model.json --weights out --data test.csv --out predictions.safetensors");
  addCommand<CheckCommand>(app, action, "check", "Run a strategy beside one device, and compare every tensor",
                           "plait check model.json --strategy strategy.json");
  addCommand<BenchCommand>(app, action, "bench", "Time whole steps on random data",
                           "plait bench model.json --precision bf16 --format json");
  addCommand<InspectCommand>(app, action, "inspect", "Show where layers run, and each device's memory and work",
                             "plait inspect model.json --dp 4 --zero 2");
  addCommand<PlanCommand>(app, action, "plan", "Search for the fastest strategy that fits; needs no GPU",
                          "plait plan model.json --devices 8 --cluster dgx-h100 --precision bf16 -o strategy.json");
  addCommand<CalibrateCommand>(app, action, "calibrate", "Time the local devices, and write a cluster file",
                               "plait calibrate -o cluster.json");
  addCommand<ImportCommand>(app, action, "import", "Turn a Hugging Face model folder into a model and weights",
                            "plait import bert-base-uncased --head classification --labels 2 -o bert");
  addCommand<ExportCommand>(app, action, "export", "Turn a checkpoint into a folder that transformers loads",
                            "plait export out --like bert-base-uncased -o tuned");
  addCommand<DoctorCommand>(app, action, "doctor", "List back ends, GPUs and library versions; with --test, try them",
                            "plait doctor --test");
}

/// Refuses the first word that `parser` did not understand.
void refuseExtras(const CLI::App& parser) {
  std::vector<std::string> extras = parser.remaining();
  std::erase(extras, "--");
  if (extras.empty()) return;
  const std::string word = extras[0].substr(0, extras[0].starts_with('-') ? extras[0].find('=') : std::string::npos);
  std::vector<std::string> known;
  for (const CLI::Option* option : parser.get_options()) known.push_back(option->get_name());
  for (const CLI::App* command : parser.get_subcommands({})) known.push_back(command->get_name());
  const bool top = parser.get_parent() == nullptr;
  if (top && word == "prepare")
    throw InputError("`prepare` is part of the Python package: run `python -m plait prepare`");
  const char* what = word.starts_with('-') ? "unknown option" : top ? "unknown command" : "unexpected argument";
  const std::string hint = suggestion(word, known);
  throw InputError(fmt::format("{} {}{}", what, quote(word),
                               hint.empty() ? "; see plait " + (top ? "" : parser.get_name() + " ") + "--help" : hint));
}

Action printing(std::string text) {
  return [text = std::move(text)](Console& console) {
    console.print(text);
    return 0;
  };
}

}  // namespace

Action parseCommandLine(int argc, const char* const* argv) {
  CLI::App app("Plait compiles a model for many devices and runs it, with the result that one device gives.", "plait");
  app.allow_extras()->require_subcommand(0, 1)->group("Commands");
  app.footer(
      "Example:\n  plait train model.json --dp 2 --pp 2 --data train.csv\n\n"
      "`plait COMMAND --help` lists a command's options.\n"
      "The Python package adds `plait prepare`, which turns text and chats into shards.");
  app.set_version_flag("--version", "plait " + std::string(version()), "Print the version and exit");
  app.get_formatter()->column_width(34);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  Action action;
  addCommands(app, action);
  std::string complaint;
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return printing(app.help());
  } catch (const CLI::CallForVersion& answer) {
    return printing(std::string(answer.what()) + "\n");
  } catch (const CLI::ParseError& error) {
    complaint = printable(error.what());
  }
  // A misspelt option is the cause of what else seems to be missing.
  refuseExtras(app);
  for (const CLI::App* command : app.get_subcommands()) {
    refuseExtras(*command);
    if (!complaint.empty()) complaint += "; see plait " + command->get_name() + " --help";
  }
  if (!complaint.empty()) throw InputError("" + complaint);
  if (!action) throw InputError("expected a command\n\n" + app.help());
  return action;
}

}  // namespace plait::cli
