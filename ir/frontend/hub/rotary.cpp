#include "ir/frontend/hub/rotary.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

namespace plait::hub {
namespace {

constexpr int64_t kLargestHead = 4096;
constexpr double kTurn = 2 * std::numbers::pi;

/// What a family adds to the configuration's rotary settings.
struct RotaryDefaults {
  int64_t headSize = 0;
  double theta = 0;
  int64_t longest = 0;                     ///< `max_position_embeddings`
  std::optional<int64_t> originalLongest;  ///< Replaces the settings' `original_max_position_embeddings`.
  std::optional<std::string> layerType;    ///< Where `rope_parameters` has settings for each type of layer.
  bool takesScaling = true;                ///< Whether the older key `rope_scaling` applies to this layer.
  bool rotatesPart = false;                ///< Whether the model heeds `partial_rotary_factor`.
  bool yarnMeansLongrope = false;
};

RotaryDefaults readDefaults(const json::Field& object) {
  object.allowKeys({"head_size", "theta", "longest", "original_longest", "layer_type", "takes_scaling", "rotates_part",
                    "yarn_means_longrope"});
  RotaryDefaults family{object.required("head_size").integer(), object.required("theta").number(),
                        object.required("longest").integer()};
  if (const auto field = object.find("original_longest")) family.originalLongest = field->integer();
  if (const auto field = object.find("layer_type")) family.layerType = field->string();
  if (const auto field = object.find("takes_scaling")) family.takesScaling = field->boolean();
  if (const auto field = object.find("rotates_part")) family.rotatesPart = field->boolean();
  if (const auto field = object.find("yarn_means_longrope")) family.yarnMeansLongrope = field->boolean();
  return family;
}

/// By how much YaRN sharpens the attention of a context that was stretched by `factor`.
double yarnGain(double factor, double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); }

class Rotary {
 public:
  Rotary(const Config& config, const RotaryDefaults& family) : config_(config), family_(family) {
    const auto older = family.takesScaling ? config.find("rope_scaling") : std::nullopt;
    if (older && !older->members().empty()) sources_.push_back(*older);
    // With types of layer, `transformers` drops a scaling that only has the oldest spelling of its kind.
    if (family.layerType && find("type") && !find("rope_type")) unsupported(*find("type"));
    // The older key replaces the newer one, but adds to the settings of a type of layer.
    if (auto newer = config.find("rope_parameters"); newer && (family.layerType || sources_.empty())) {
      for (const json::Field& member : newer->members()) {
        if (!member.is<std::monostate>() && member.is<json::Object>() != family.layerType.has_value())
          unsupported(member);
      }
      if (family.layerType) newer = findSetting(*newer, *family.layerType);
      if (newer) sources_.push_back(*newer);
    }
    theta_ = positive("rope_theta", family.theta);
  }

  json::Value attributes() {
    const auto named = findType();
    std::string type = named ? named->string() : "default";
    if (family_.yarnMeansLongrope && (type == "yarn" || type == "su")) type = "longrope";
    readRotatedSize(type);
    if (size_ != family_.headSize) add("rotary_dim", {size_ + size_ % 2});
    if (type == "default" && size_ % 2 == 0) {
      add("theta", {theta_});
    } else if (type == "default" || type == "linear") {
      const double factor = type == "linear" ? positive("factor") : 1;
      addFrequencies("frequencies", [&](double plain, int64_t) { return plain / factor; });
    } else if (type == "llama3") {
      addLlama3();
    } else if (type == "yarn") {
      addYarn();
    } else if (type == "longrope") {
      addLongrope();
    } else {
      unsupported(*named);
    }
    return {std::move(attributes_)};
  }

  double scoreFactor() const {
    const double weight = nonZero("mscale_all_dim", 0);
    if (weight == 0 || !findType() || findType()->string() == "default") return 1;
    return std::pow(yarnGain(positive("factor"), weight), 2);
  }

 private:
  std::optional<json::Field> findType() const { return find("rope_type") ? find("rope_type") : find("type"); }

  std::optional<json::Field> find(std::string_view key) const {
    for (const json::Field& source : sources_) {
      if (auto found = findSetting(source, key)) return found;
    }
    return std::nullopt;
  }

  json::Field required(std::string_view key) const { return find(key) ? *find(key) : sources_.at(0).required(key); }
  double positive(std::string_view key) const { return required(key).numberAbove(0); }
  double positive(std::string_view key, double fallback) const { return find(key) ? positive(key) : fallback; }
  /// For the keys of which 0 means the default.
  double nonZero(std::string_view key, double fallback) const {
    return find(key) && find(key)->number() != 0 ? positive(key) : fallback;
  }

  /// The longest sequence on which the model was first trained.
  double context() const {
    if (family_.originalLongest) return static_cast<double>(*family_.originalLongest);
    return positive("original_max_position_embeddings", static_cast<double>(family_.longest));
  }

  /// By how much that length was stretched.
  double stretch() const { return positive("factor", static_cast<double>(family_.longest) / context()); }

  void readRotatedSize(const std::string& type) {
    size_ = family_.headSize;
    constexpr std::string_view kKey = "partial_rotary_factor";
    const auto share = find(kKey) ? find(kKey) : config_.find(kKey);
    if (!share || share->number() == 1) return;
    // The other families of `transformers` rotate whole heads all the same, and fail if the frequencies are scaled.
    if (!family_.rotatesPart && type == "default") return;
    if (!family_.rotatesPart) unsupported(*share);
    size_ = static_cast<int64_t>(static_cast<double>(size_) * share->numberBetween(0, 1));
    if (size_ < 1) share->expected("a share that leaves something to rotate");
  }

  void add(std::string key, json::Value value) { attributes_.push_back({std::move(key), {}, std::move(value)}); }

  /// `scaled` gets each pair's plain frequency and its index.
  void addFrequencies(std::string key, const std::function<double(double, int64_t)>& scaled) {
    if (size_ > kLargestHead)
      config_.root().fail(fmt::format("heads of {} are past the limit of {}", size_, kLargestHead));
    json::List list;
    for (int64_t i = 0; 2 * i < size_; ++i) {
      const double plain = std::pow(theta_, -2.0 * static_cast<double>(i) / static_cast<double>(size_));
      list.push_back({withDigits(scaled(plain, i), 9)});
    }
    add(std::move(key), {std::move(list)});
  }

  void addScale(double fallback) {
    const double scale = positive("attention_factor", fallback);
    if (scale != 1) add("scale", {scale});
  }

  /// Slows the waves that are long beside the first context, keeps the short ones, and blends those between.
  void addLlama3() {
    const double factor = positive("factor"), low = positive("low_freq_factor");
    const double high = required("high_freq_factor").numberAbove(low);
    addFrequencies("frequencies", [&](double plain, int64_t) {
      const double turns = context() * plain / kTurn;
      return std::lerp(plain / factor, plain, std::clamp((turns - low) / (high - low), 0.0, 1.0));
    });
  }

  /// Does likewise, but blends by a pair's index, and sharpens the attention (Peng et al., arXiv:2309.00071).
  void addYarn() {
    const double factor = stretch(), size = static_cast<double>(size_);
    const auto pairThatTurns = [&](double times) {
      return size / 2 * std::log(context() / (times * kTurn)) / std::log(theta_);
    };
    double first = pairThatTurns(nonZero("beta_fast", 32)), last = pairThatTurns(nonZero("beta_slow", 1));
    // `transformers` does not look for this key among the settings of a type of layer.
    if (family_.layerType || !find("truncate") || find("truncate")->boolean()) {
      first = std::floor(first);
      last = std::ceil(last);
    }
    first = std::max(first, 0.0);
    last = std::min(last, size - 1);
    addFrequencies("frequencies", [&](double plain, int64_t i) {
      const double ramp = (static_cast<double>(i) - first) / (last == first ? 1e-3 : last - first);
      return std::lerp(plain, plain / factor, std::clamp(ramp, 0.0, 1.0));
    });
    const double above = nonZero("mscale", 0), below = nonZero("mscale_all_dim", 0);
    addScale(above != 0 && below != 0 ? yarnGain(factor, above) / yarnGain(factor, below) : yarnGain(factor, 1));
  }

  /// Has a divisor for each pair, and another for batches that reach past the first context.
  void addLongrope() {
    for (const auto& [from, to] : {std::pair("short_factor", "frequencies"), {"long_factor", "long_frequencies"}}) {
      const std::vector<json::Field> factors = required(from).list();
      if (std::ssize(factors) != (size_ + 1) / 2) required(from).expected(fmt::format("{} numbers", (size_ + 1) / 2));
      addFrequencies(to, [&](double plain, int64_t i) { return plain / factors[i].numberAbove(0); });
    }
    add("long_from", {static_cast<int64_t>(context())});
    addScale(std::sqrt(1 + std::log(std::max(stretch(), 1.0)) / std::log(context())));
  }

  const Config& config_;
  const RotaryDefaults& family_;
  std::vector<json::Field> sources_;  ///< The first that has a key counts.
  double theta_ = 0;
  int64_t size_ = 0;  ///< Of the part of a head that is rotated.
  json::Object attributes_;
};

}  // namespace

json::Value ropeAttributes(const Config& config, const json::Field& family) {
  return Rotary(config, readDefaults(family)).attributes();
}

double ropeScoreFactor(const Config& config, const json::Field& family) {
  return Rotary(config, readDefaults(family)).scoreFactor();
}

}  // namespace plait::hub
