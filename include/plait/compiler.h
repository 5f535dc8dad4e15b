// Compiles a model and a strategy into a plan. Needs no GPU.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/error.h"

namespace plait {

/// A JSON document.
struct Source {
  std::string name;                 ///< What messages call it, and the file to read when there is no `text`.
  std::optional<std::string> text;  ///< The document itself.

  static Source fromFile(std::string path) { return {std::move(path), std::nullopt}; }
  static Source fromText(std::string text, std::string name = "<text>") { return {std::move(name), std::move(text)}; }
};

/// The orders in which a pipeline can take its micro-batches. Later releases may add some.
inline constexpr std::array kSchedules = {"gpipe", "1f1b", "interleaved", "zero-bubble"};

/// Later releases may add to these.
inline constexpr std::array kPrecisions = {"f32", "tf32", "bf16", "fp8"};

/// The regular strategy, as on the command line. The compiler checks every value.
///
/// Beside a file with `place` rules, `dp`, `cp`, `tp`, `pp`, `ep` and `virtualStages` are refused. The others replace
/// its keys.
struct StrategyFlags {
  std::optional<int64_t> dp;             ///< Data replicas.
  std::optional<int64_t> tp;             ///< Tensor shards.
  std::optional<int64_t> pp;             ///< Pipeline stages, cut by cost.
  std::optional<int64_t> virtualStages;  ///< Stages on each device, for the interleaved schedule.
  std::optional<int64_t> microbatches;
  std::optional<std::string> schedule;  ///< One of `kSchedules`.
  std::optional<int64_t> zero;
  std::optional<double> bucketMb;
  bool sequenceParallel = false;
  /// Patterns. An empty list stands for each repeated instance, or each stage where nothing repeats.
  std::optional<std::vector<std::string>> recompute;
  /// ZeRO shards among this many neighbouring replicas, such as those of one node, and replicates across such groups.
  std::optional<int64_t> zeroGroup = {};
  /// Context shards: devices that share each sequence. For ZeRO they count as replicas.
  std::optional<int64_t> cp = {};
  /// Keeps the results of matmuls and attention, and makes those of norms, activations and the like again.
  bool recomputeCheap = false;
  /// Collectives between tensor shards run beside their matmuls in this many chunks. By default the sizes decide.
  std::optional<int64_t> tpChunks = {};
  /// The logits, the loss and their gradients are made in this many chunks of the rows. By default the sizes decide.
  std::optional<int64_t> lossChunks = {};
  /// Expert shards: each layer's experts are dealt out over this many of a stage's devices. It divides `dp * cp * tp`.
  std::optional<int64_t> ep = {};
  /// Replaces `CompileOptions::precision` and the strategy file's key, even with "f32".
  std::optional<std::string> precision = {};
};

/// Later releases may add to these.
inline constexpr std::array kOptimizers = {"sgd", "adam", "adamw", "muon"};
inline constexpr std::array kRateSchedules = {"constant", "cosine", "linear", "wsd"};

/// Changes to the optimizer of every entry that trains, as on the command line. The compiler checks every value.
struct OptimizerFlags {
  std::optional<std::string> type;    ///< One of `kOptimizers`. Rates and weight decays stay.
  std::optional<double> weightDecay;  ///< Parameters that the model exempts stay exempt.
  std::optional<std::array<double, 2>> betas;
  std::optional<double> clipGradNorm;   ///< 0 for no clipping.
  std::optional<std::string> schedule;  ///< One of `kRateSchedules`.
  std::optional<int64_t> warmup;
  std::optional<int64_t> decaySteps;  ///< Of "wsd".
  std::optional<double> finalFactor;  ///< The last rate, as a share of the highest.
};

struct CompileOptions {
  std::optional<Source> strategy;
  StrategyFlags flags;
  std::vector<std::pair<std::string, int64_t>> sizes;  ///< New values for the model's `sizes` (`--set`).
  std::string precision = "f32";                       ///< One of `kPrecisions`. "f32" yields to the strategy's key.
  std::string dumpIr;                                  ///< If not empty, a folder for the MLIR after each pass.
  /// The cluster that `inspect` predicts times for, which the plan keeps. Without a text, its name may be a preset's.
  std::optional<Source> cluster;
  OptimizerFlags optimizer = {};
  /// The plan checks token ids and labels itself, so that those in GPU memory need not pass through the host first.
  /// `wait` then reports one that is out of range, and the call counts as a skipped step.
  bool checkIndicesOnDevices = false;
};

struct Compiled {
  std::string plan;                   ///< The bytes of a plan file.
  std::vector<std::string> warnings;  ///< Complete messages for the user.
};

/// Throws InputError where the model, the strategy or an option is at fault. Calls may run concurrently.
PLAIT_API Compiled compile(const Source& model, const CompileOptions& options = {});

}  // namespace plait
