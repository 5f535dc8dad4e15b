#include "ir/frontend/json/flatten.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "ir/frontend/json/common.h"
#include "ir/frontend/json/limits.h"
#include "support/text.h"

namespace plait::frontend {
namespace {

using json::Field;

/// What a list of layers inherits from the call that expands it.
struct Scope {
  const Module* module = nullptr;
  std::vector<Operand> arguments;
  std::string prefix;  ///< The call's path and a dot.
  std::shared_ptr<const Sizes> sizes;
  std::string share;  ///< The path of the call that it shares, if any.
  bool trainable = true;
};

class Flattener {
 public:
  explicit Flattener(Model& model) : model_(model) {}

  Values run(const Module& top) {
    Scope scope{&top, {}, "", std::make_shared<const Sizes>(model_.sizes)};
    for (const Input& input : model_.inputs) {
      scope.arguments.push_back({Operand::Kind::Input, static_cast<int64_t>(scope.arguments.size())});
      values_[input.name] = scope.arguments.back();
    }
    expandList(scope);
    return std::move(values_);
  }

 private:
  Operand expandList(const Scope& scope) {
    Operand last = scope.arguments[0];
    for (const WrittenLayer& written : scope.module->layers) last = expandLayer(scope, written, last);
    return last;
  }

  Operand expandLayer(const Scope& scope, const WrittenLayer& written, Operand previous) {
    const std::string path = scope.prefix + written.name;
    const Field spec(*written.spec, fmt::format("layer {} ({})", quote(path), printable(written.op)));
    checkName(path, spec.location());

    const bool calls = !written.callees.empty();
    Scope inner{nullptr, {}, "", scope.sizes, "", scope.trainable};
    if (written.takesPrevious) inner.arguments.push_back(previous);
    if (const auto in = spec.find("in")) {
      for (const Field& item : in->oneOrList()) inner.arguments.push_back(readOperand(scope, item));
    }
    if (const auto trainable = spec.find("trainable")) inner.trainable = trainable->boolean() && scope.trainable;
    const std::optional<Field> share = spec.find("share");
    if (!scope.share.empty()) inner.share = scope.share + "." + written.name;
    if (share) inner.share = readShare(scope, *share, calls);

    const size_t begin = model_.layers.size();
    Operand result{Operand::Kind::Layer, static_cast<int64_t>(begin)};
    if (calls) {
      result = expandCall(spec, path, written.callees, std::move(inner));
    } else {
      const bool shares = values_.contains(inner.share) && isLayer(inner.share);
      model_.layers.push_back({path, written.signature, spec, std::move(inner.arguments), scope.sizes,
                               shares ? std::optional<size_t>(values_[inner.share].index) : std::nullopt,
                               inner.trainable});
    }
    if (share) model_.sharings.push_back({*share, begin, model_.layers.size()});
    define(spec, path, result);
    return result;
  }

  Operand expandModule(const Field& spec, const Module* module, Scope& scope) {
    if (std::ranges::count(active_, module) > 0) spec.fail("the module calls itself, directly or through others");
    if (active_.size() == kMaxCallDepth)
      spec.fail(fmt::format("calls nest deeper than the limit of {}", kMaxCallDepth));
    active_.push_back(module);
    scope.module = module;
    const Operand result = expandList(scope);
    active_.pop_back();
    return result;
  }

  Operand expandCall(const Field& spec, const std::string& path, std::span<const Module* const> callees, Scope scope) {
    const std::optional<Field> repeat = spec.find("repeat");
    const int64_t count = repeat ? readSize(*repeat, *scope.sizes, 0, kMaxLayers) : 0;
    if (const auto sizes = spec.find("sizes")) scope.sizes = withSizes(*scope.sizes, *sizes);

    const size_t call = model_.calls.size();
    model_.calls.push_back({path, model_.layers.size()});
    scope.prefix = path + ".";
    if (!repeat) scope.arguments[0] = expandModule(spec, callees[0], scope);
    const std::string shared = scope.share;
    for (int64_t i = 0; i < count; ++i) {
      const std::string suffix = fmt::format(".{}", i);
      const size_t instance = model_.calls.size();
      model_.calls.push_back({path + suffix, model_.layers.size(), 0, true});
      scope.prefix = path + suffix + ".";
      // Where the shared call is not repeated, every instance shares the one.
      if (repeated_.contains(shared)) scope.share = shared + suffix;
      scope.arguments[0] = expandModule(spec, callees[i % callees.size()], scope);
      model_.calls[instance].end = model_.layers.size();
      define(spec, path + suffix, scope.arguments[0]);
    }
    if (repeat) repeated_.insert(path);
    model_.calls[call].end = model_.layers.size();
    return scope.arguments[0];
  }

  static std::shared_ptr<const Sizes> withSizes(const Sizes& outer, const Field& sizes) {
    auto inner = std::make_shared<Sizes>(outer);
    for (const Field& size : sizes.members()) (*inner)[definedSizeName(size)] = readSize(size, outer);
    if (inner->size() > kMaxSizes) sizes.fail(fmt::format("more than the limit of {} sizes", kMaxSizes));
    return inner;
  }

  void define(const Field& spec, const std::string& path, Operand value) {
    if (!values_.emplace(path, value).second) spec.fail(fmt::format("the path {} is already taken", quote(path)));
    if (model_.layers.size() + model_.calls.size() > kMaxLayers) {
      spec.fail(fmt::format("the model expands to more than the limit of {} layers and calls", kMaxLayers));
    }
  }

  /// Not a call, whose value is that of a layer with another path.
  bool isLayer(const std::string& path) const {
    const Operand value = values_.at(path);
    return value.kind == Operand::Kind::Layer && model_.layers[value.index].path == path;
  }

  Operand readOperand(const Scope& scope, const Field& field) const {
    if (field.is<int64_t>()) return {Operand::Kind::Integer, field.integer()};
    if (field.is<double>()) return {Operand::Kind::Float, 0, field.number()};
    if (!field.is<std::string>()) field.expected("a name or a number");
    const std::string& name = field.string();
    const std::vector<std::string>& inputs = scope.module->inputs;
    if (const auto input = std::ranges::find(inputs, name); input != inputs.end()) {
      return scope.arguments[input - inputs.begin()];
    }
    if (const auto found = values_.find(scope.prefix + name); found != values_.end()) return found->second;
    refuseLater(scope, field);
    if (values_.contains(name))
      field.fail(quote(name) + " is outside this module; pass it as one of the module's inputs");
    if (scope.sizes->contains(name)) field.fail(quote(name) + " is a size, expected a layer, an input or a number");
    std::vector<std::string> known = pathsUnder(scope.prefix);
    known.insert(known.end(), inputs.begin(), inputs.end());
    field.fail(fmt::format("no input or earlier layer is named {}{}", quote(name), suggestion(name, known)));
  }

  std::string readShare(const Scope& scope, const Field& field, bool fromCall) const {
    const std::string& name = field.string();
    const std::string path = values_.contains(scope.prefix + name) ? scope.prefix + name : name;
    if (!values_.contains(path)) {
      refuseLater(scope, field);
      std::string hint = suggestion(name, pathsUnder(scope.prefix));
      if (hint.empty()) hint = suggestion(name, pathsUnder(""));
      field.fail(fmt::format("no earlier layer or call is named {}{}", quote(name), hint));
    }
    if (isLayer(path) == fromCall) {
      field.fail(quote(name) + (fromCall ? " is a layer, but a call shares a call" : " is not a layer with an op"));
    }
    return path;
  }

  static void refuseLater(const Scope& scope, const Field& field) {
    const std::vector<WrittenLayer>& layers = scope.module->layers;
    if (const auto later = std::ranges::find(layers, field.string(), &WrittenLayer::name); later != layers.end()) {
      const Note note{later->spec->location, "it is defined here"};
      field.fail(quote(later->name) + " must come before the layer that uses it", {&note, 1});
    }
  }

  std::vector<std::string> pathsUnder(const std::string& prefix) const {
    std::vector<std::string> paths;
    for (auto at = values_.lower_bound(prefix); at != values_.end() && at->first.starts_with(prefix); ++at) {
      paths.push_back(at->first.substr(prefix.size()));
    }
    return paths;
  }

  Model& model_;
  Values values_;
  std::set<std::string> repeated_;
  std::vector<const Module*> active_;
};

}  // namespace

Values flatten(const Module& top, Model& model) { return Flattener(model).run(top); }

}  // namespace plait::frontend
