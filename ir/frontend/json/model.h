// A model file, checked and with its modules expanded into one list of layers. Shapes are the importer's concern.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ir/frontend/json/sizes.h"
#include "support/json_field.h"
#include "support/pattern.h"

namespace plait::frontend {

/// What the reader must know of an op.
struct LayerSignature {
  std::string op;
  size_t minOperands = 1;
  size_t maxOperands = 1;
  std::vector<std::string> attributes;
};

/// A batch axis or a variable size: each call brings a value from 1 up to `bound`.
struct DynamicSize {
  std::string name;
  int64_t bound = 1;
  bool batch = false;
};

struct Input {
  std::string name;
  json::Field shape;  ///< A list of sizes, each at least 1.
  bool integer = false;
  std::optional<double> fill;
};

struct Operand {
  enum class Kind : uint8_t { Input, Layer, Integer, Float };
  Kind kind = Kind::Input;
  int64_t index = 0;  ///< Into the model's inputs or layers, or the integer itself.
  double number = 0;  ///< Of a `Float`.
};

struct Layer {
  std::string path;
  size_t signature = 0;  ///< An index into the signatures that the reader was given.
  json::Field spec;      ///< Its object in the file. Messages about it start with its path and op.
  std::vector<Operand> operands;
  std::shared_ptr<const Sizes> sizes;
  std::optional<size_t> share;  ///< The earlier layer whose parameters it uses.
  bool trainable = true;
};

/// A module call, or one instance of a repeated one.
struct Call {
  std::string path;
  size_t begin = 0;  ///< Its layers.
  size_t end = 0;
  bool repeatedInstance = false;
};

/// A `share` key, which would be a silent mistake if it tied nothing.
struct Sharing {
  json::Field key;
  size_t begin = 0;  ///< The layers of the layer or call that has it.
  size_t end = 0;
};

struct LocatedPattern {
  Pattern pattern;
  Location location;
};

/// Parameters that share an update rule and its settings, which mean what they do in PyTorch.
struct ParameterGroup {
  enum class Kind : uint8_t { Sgd, Adam, AdamW, Muon };  ///< As `kOptimizers`.
  enum class AdjustLr : uint8_t { Original, MatchRmsAdamW, SpectralUnclamped };
  Kind kind = Kind::Sgd;
  double lr = 0;
  double weightDecay = 0;
  double momentum = 0;
  double dampening = 0;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  bool nesterov = false;
  bool amsgrad = false;
  bool maximize = false;
  int64_t nsSteps = 5;
  std::array<double, 3> nsCoefficients = {3.4445, -4.775, 2.0315};
  AdjustLr adjustLr = AdjustLr::Original;
  /// Of an optimizer's first group: empty, or the matrices that it takes if it is Muon.
  std::vector<LocatedPattern> parameters;

  /// With PyTorch's defaults.
  static ParameterGroup of(Kind kind) {
    if (kind == Kind::Muon) return {.kind = kind, .weightDecay = 0.1, .momentum = 0.95, .eps = 1e-7, .nesterov = true};
    return {.kind = kind, .weightDecay = kind == Kind::AdamW ? 0.01 : 0};
  }
  bool isMuon() const { return kind == Kind::Muon; }
  bool isAdam() const { return kind == Kind::Adam || kind == Kind::AdamW; }
};

struct RateSchedule {
  enum class Type : uint8_t { Constant, Cosine, Linear, Wsd };  ///< As `kRateSchedules`.
  enum class Decay : uint8_t { None, Cosine, Linear, Sqrt };
  Type type = Type::Constant;
  int64_t warmup = 0;
  std::optional<int64_t> steps;
  double finalFactor = 0;
  // Of `Wsd`:
  std::optional<int64_t> decaySteps;
  Decay decayType = Decay::Cosine;
};

struct Optimizer {
  /// The first has the optimizer's own settings, and what the others leave. If it is Muon, the last is the AdamW for
  /// what that leaves in turn.
  std::vector<ParameterGroup> groups;
  std::vector<LocatedPattern> noDecay;
  std::optional<double> clipGradNorm;
  RateSchedule schedule;
  /// Where several entries keep one state between them: the first of them.
  std::optional<std::string> sharedWith;
};

/// A value that an entry names.
struct Result {
  std::string name;
  Operand value;
  Location location;
};

struct Entry {
  std::string name;
  Location location;
  std::vector<Result> outputs;
  std::optional<Result> loss;  ///< This and `optimizer` are both there if it trains, and neither if it evaluates.
  std::optional<Optimizer> optimizer;
  std::vector<LocatedPattern> parameters;  ///< Empty for all.
  std::vector<Result> updates;             ///< Layers that run for what they do to buffers.
};

struct Model {
  std::shared_ptr<const json::Value> document;  ///< Keeps the fields alive.
  std::string name;
  Sizes sizes;
  std::vector<DynamicSize> dynamicSizes;
  std::vector<Input> inputs;
  std::vector<Layer> layers;
  std::vector<Call> calls;  ///< Each before those inside it.
  std::vector<Sharing> sharings;
  std::vector<Entry> entries;
  std::vector<std::string> warnings;
  bool checksIndicesOnDevices = false;  ///< See `CompileOptions`.
};

using SizeOverrides = std::span<const std::pair<std::string, int64_t>>;

/// Throws InputError.
Model readModel(json::Value document, std::span<const LayerSignature> signatures, SizeOverrides overrides = {});

}  // namespace plait::frontend
