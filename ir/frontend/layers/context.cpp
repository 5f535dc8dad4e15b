#include "ir/frontend/layers/context.h"

#include <fmt/core.h>

#include "ir/frontend/json/limits.h"
#include "plait/error.h"
#include "support/text.h"

namespace plait::layers {

using frontend::Operand;

Context::Context(ir::Builder& builder, const frontend::Model& model, StateTable& states, SharedValues& shared,
                 size_t layer, std::vector<Value> operands, bool inTraining)
    : b(builder),
      model(model),
      layer(model.layers[layer]),
      training(inTraining),
      states_(states),
      shared_(shared),
      index_(layer),
      operands_(std::move(operands)) {}

Value Context::floats(size_t index) const {
  if (!typeOf(operand(index)).isFloat()) fail("found i64 values, expected f32; a 'cast' layer converts them", {index});
  return operand(index);
}

Value Context::integers(size_t index) const {
  if (typeOf(operand(index)).isFloat()) fail("found f32 values, expected i64 indices", {index});
  return operand(index);
}

Value Context::asFloat(Value x) const { return b.cast(x, DType::F32); }

void Context::checkRank(size_t index, size_t least, size_t most, std::string_view expected) const {
  const size_t rank = shapeOf(operand(index)).size();
  if (rank >= least && rank <= most) return;
  fail(fmt::format("found shape {}, expected {}", shapeText(operand(index)), expected), {index});
}

int64_t Context::fixedSize(size_t index, size_t axis, std::string_view name) const {
  const std::optional<int64_t> size = shapeOf(operand(index))[axis].asConstant();
  if (!size)
    fail(fmt::format("{} of {} varies from call to call, expected a fixed size", name, shapeText(operand(index))),
         {index});
  return *size;
}

int64_t Context::width(size_t index) const {
  checkRank(index, 1, frontend::kMaxModelRank, "at least one axis");
  return fixedSize(index, shapeOf(operand(index)).size() - 1, "the last axis");
}

int64_t Context::channels() const {
  checkRank(0, 2, frontend::kMaxModelRank, "[rows, channels, ...]");
  return fixedSize(0, 1, "axis 1");
}

std::vector<int64_t> Context::numbers(const json::Field& field, int64_t least, int64_t most) const {
  std::vector<int64_t> values;
  for (const json::Field& item : field.oneOrList())
    values.push_back(frontend::readSize(item, *layer.sizes, least, most));
  return values;
}

int64_t Context::integer(std::string_view key, std::optional<int64_t> fallback) const {
  return fallback && !find(key) ? *fallback : frontend::readSize(layer.spec.required(key), *layer.sizes);
}

int64_t Context::count(std::string_view key, std::optional<int64_t> fallback) const {
  if (fallback && !find(key)) return *fallback;
  return frontend::readSize(layer.spec.required(key), *layer.sizes, 1, frontend::kMaxModelElements);
}

bool Context::flag(std::string_view key, bool fallback) const { return find(key) ? find(key)->boolean() : fallback; }

double Context::nonNegative(std::string_view key, double fallback) const {
  return find(key) ? find(key)->numberAtLeast(0) : fallback;
}

double Context::fraction(std::string_view key, std::optional<double> fallback) const {
  return fallback && !find(key) ? *fallback : layer.spec.required(key).numberBetween(0, 1);
}

int32_t Context::axis(const json::Field& field, size_t rank) const {
  const int64_t given = frontend::readSize(field, *layer.sizes), axes = static_cast<int64_t>(rank);
  if (given < -axes || given >= axes) {
    fail(fmt::format("{} is {}, expected {} to {} for shape {}", quote(field.key()), given, -axes, axes - 1,
                     shapeText(operand())),
         {0});
  }
  return static_cast<int32_t>(given < 0 ? given + axes : given);
}

int32_t Context::axis(std::string_view key, size_t rank, bool lastByDefault) const {
  if (rank == 0) fail("found a scalar, expected at least one axis", {0});
  return lastByDefault && !find(key) ? static_cast<int32_t>(rank - 1) : axis(layer.spec.required(key), rank);
}

Value Context::parameter(const std::string& key, std::vector<int64_t> shape, const plan::Initializer& fallback) {
  checkLimits(Shape(shape.begin(), shape.end()));
  plan::State wanted{.shape = std::move(shape), .initializer = fallback};
  initKeys_.push_back(key);
  if (const auto init = find("init")) {
    if (const auto rule = init->find(key)) wanted.initializer = readInitializer(*rule, wanted);
  }
  return state("." + key, std::move(wanted));
}

Value Context::addBias(Value x, int64_t width, const plan::Initializer& fallback) {
  return flag("bias", true) ? b.add(x, parameter("bias", {width}, fallback)) : x;
}

Value Context::state(const std::string& suffix, plan::State wanted) {
  return read(states_.resolve(index_, suffix, std::move(wanted)));
}

Value Context::declaredState(plan::State wanted) {
  for (const json::Field& size : layer.spec.required("shape").list()) {
    wanted.shape.push_back(frontend::readSize(size, *layer.sizes, 1, frontend::kMaxModelElements));
  }
  checkLimits(Shape(wanted.shape.begin(), wanted.shape.end()));
  if (const auto rule = find("init")) wanted.initializer = readInitializer(*rule, wanted);
  return state("", std::move(wanted));
}

size_t Context::bufferOf(size_t index) const {
  auto source = operand(index).getDefiningOp<ir::StateOp>();
  const std::optional<size_t> found = source ? states_.find(source.getName().str()) : std::nullopt;
  if (!found || states_.all()[*found].state.role != plan::State::Role::Buffer) {
    fail(fmt::format("operand {} must be a 'buffer' layer", index + 1), {index});
  }
  return *found;
}

Value Context::once(const std::string& key, llvm::function_ref<Value()> make) {
  Value& known = shared_[key];
  if (!known) known = make();
  return known;
}

Value Context::table(const std::string& name, std::vector<int64_t> shape, plan::Initializer contents) {
  return read(states_.table(index_, name, std::move(shape), std::move(contents)));
}

Value Context::read(size_t state) {
  built.states.push_back(state);
  const plan::State& stored = states_.all()[state].state;
  return b.state(stored.name, stateType(b, stored));
}

void Context::checkInitKeys() const {
  if (const auto init = find("init"); init && !initKeys_.empty()) init->allowKeys(initKeys_);
}

std::string Context::title() const { return layer.spec.owner(); }

std::optional<Note> Context::origin(size_t index) const {
  const Operand& source = layer.operands[index];
  const std::string subject = operandCount() == 1 ? "the operand" : fmt::format("operand {}", index + 1);
  if (source.kind == Operand::Kind::Input) {
    const frontend::Input& input = model.inputs[source.index];
    return Note{input.shape.location(), fmt::format("{} is the input {}, whose dtype is {}", subject, quote(input.name),
                                                    input.integer ? "i64" : "f32")};
  }
  if (source.kind != Operand::Kind::Layer) return std::nullopt;
  const frontend::Layer& producer = model.layers[source.index];
  Note note{producer.spec.location(), fmt::format("{} comes from {}", subject, quote(producer.path))};
  for (const char* key : {"out_features", "embedding_dim"}) {
    if (const auto size = producer.spec.find(key)) {
      note.text += fmt::format(", whose {} is {}", key, frontend::readSize(*size, *producer.sizes));
    }
  }
  return note;
}

void Context::fail(std::string_view text, std::initializer_list<size_t> operands) const {
  std::vector<Note> notes;
  for (const size_t index : operands) {
    if (std::optional<Note> note = origin(index)) notes.push_back(std::move(*note));
  }
  layer.spec.fail(text, notes);
}

ir::TensorType stateType(ir::Builder& b, const plan::State& state) {
  return b.tensor(Shape(state.shape.begin(), state.shape.end()), computeType(state.dtype));
}

Extent readExtent(const json::Field& field, const frontend::Sizes& sizes, const frontend::Model& model,
                  llvm::function_ref<Extent(const Extent&, const Extent&)> divide) {
  using Kind = frontend::SizeStep::Kind;
  frontend::readSize(field, sizes, -1, frontend::kMaxModelElements);
  const auto leaf = [&](const frontend::SizeStep& step) -> Extent {
    if (step.kind == Kind::Number) return step.number;
    const auto dynamic = std::ranges::find(model.dynamicSizes, step.name, &frontend::DynamicSize::name);
    // A call may give the name another value.
    if (dynamic == model.dynamicSizes.end() || sizes.at(step.name) != dynamic->bound) return sizes.at(step.name);
    return Extent::size(dynamic->name, dynamic->bound, dynamic->batch);
  };
  const auto apply = [&](Kind kind, const Extent& x, const Extent& y) -> Extent {
    if (x.terms().size() + y.terms().size() > frontend::kMaxTerms) {
      field.fail(fmt::format("the expression has more than the limit of {} terms", frontend::kMaxTerms));
    }
    try {
      if (kind != Kind::Divide) return kind == Kind::Add ? x + y : kind == Kind::Subtract ? x - y : x * y;
      const std::optional<Extent> exact = x.exactDiv(y);
      return exact ? *exact : divide(x, y);
    } catch (const InputError& overflow) {
      field.fail(overflow.what());
    }
  };
  return frontend::foldSize(frontend::parseSize(field), leaf, apply);
}

}  // namespace plait::layers
