#include "ir/frontend/json/model.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/frontend/json/common.h"
#include "ir/frontend/json/entries.h"
#include "ir/frontend/json/limits.h"
#include "support/text.h"

namespace plait::frontend {
namespace {

using json::Field;

/// A size may be an expression over earlier ones, and then follows their overrides.
Sizes readSizes(const Field& root, SizeOverrides overrides) {
  Sizes sizes;
  if (const auto field = root.find("sizes")) {
    for (const Field& size : field->members()) {
      if (sizes.size() == kMaxSizes) field->fail(fmt::format("more than the limit of {} sizes", kMaxSizes));
      std::optional<int64_t> value;
      for (const auto& [name, given] : overrides) {
        if (name == size.key()) value = given;
      }
      sizes.emplace(definedSizeName(size), value ? *value : readSize(size, sizes));
    }
  }
  for (const auto& [name, value] : overrides) {
    if (sizes.contains(name)) continue;
    const std::vector<std::string> names = namesIn(sizes);
    std::string hint = suggestion(name, names);
    if (hint.empty() && !names.empty()) hint = ", expected " + json::listChoices(names);
    failAt({root.location().file}, fmt::format("--set: no size is named {}{}", quote(name), hint));
  }
  return sizes;
}

void addDynamicSize(const std::string& name, const Location& location, bool batch, Model& model) {
  const auto found = model.sizes.find(name);
  if (found == model.sizes.end()) {
    failAt(location, fmt::format("no size is named {}{}", quote(name), suggestion(name, namesIn(model.sizes))));
  }
  if (std::ranges::count(model.dynamicSizes, name, &DynamicSize::name) > 0) {
    failAt(location, quote(name) + " is already a batch axis or variable");
  }
  if (found->second < 1 || found->second > kMaxModelElements) {
    failAt(location, fmt::format("the size {} is {}, expected 1 to {}", quote(name), found->second, kMaxModelElements));
  }
  model.dynamicSizes.push_back({name, found->second, batch});
}

void readDynamicSizes(const Field& root, Model& model) {
  if (const auto axes = root.find("batch_axes")) {
    for (const Field& axis : axes->oneOrList()) addDynamicSize(axis.string(), axis.location(), true, model);
  } else if (model.sizes.contains("batch")) {
    addDynamicSize("batch", root.required("sizes").required("batch").location(), true, model);
  }
  if (const auto variable = root.find("variable")) {
    for (const Field& size : variable->oneOrList()) addDynamicSize(size.string(), size.location(), false, model);
  }
}

void checkInputShape(const Field& shape, const Model& model) {
  const std::vector<Field> axes = shape.list();
  if (axes.size() > kMaxModelRank) shape.expected(fmt::format("at most {} axes", kMaxModelRank));
  for (size_t i = 0; i < axes.size(); ++i) {
    readSize(axes[i], model.sizes, 1, kMaxModelElements);
    const std::vector<SizeStep> steps = parseSize(axes[i]);
    for (const DynamicSize& size : model.dynamicSizes) {
      if (size.batch && std::ranges::count(steps, size.name, &SizeStep::name) > 0 && (i > 0 || steps.size() > 1)) {
        axes[i].fail(quote(size.name) + " is a batch axis, so it can only stand alone as an input's first axis");
      }
    }
  }
}

Input readInput(const Field& member, const Model& model) {
  checkName(member.key(), member.keyLocation());
  const Field field(member.value(), "input " + quote(member.key()));
  field.allowKeys({"shape", "dtype", "default"});
  Input input{member.key(), field.required("shape")};
  checkInputShape(input.shape, model);
  if (const auto dtype = field.find("dtype")) input.integer = dtype->choice({"f32", "i64"}) == 1;
  if (const auto fill = field.find("default")) {
    input.fill = input.integer ? static_cast<double>(fill->integer(-kMaxDefault, kMaxDefault)) : fill->number();
  }
  return input;
}

}  // namespace

Model readModel(json::Value document, std::span<const LayerSignature> signatures, SizeOverrides overrides) {
  Model model{std::make_shared<const json::Value>(std::move(document)), "model"};
  const Field root(*model.document);
  checkVersion(root, "model");
  if (root.find("place")) root.fail("this is a strategy file, expected a model");
  root.allowKeys({"plait", "name", "sizes", "batch_axes", "variable", "inputs", "modules", "layers", "entries"});
  if (const auto name = root.find("name")) model.name = name->string();
  model.sizes = readSizes(root, overrides);
  readDynamicSizes(root, model);

  const Field inputs = root.required("inputs");
  for (const Field& member : inputs.members()) model.inputs.push_back(readInput(member, model));
  if (model.inputs.empty()) inputs.fail("a model needs at least one input");

  const Modules modules(root, model.inputs, signatures);
  const Values values = flatten(modules.top(), model);
  readEntries(root.required("entries"), values, model);
  return model;
}

}  // namespace plait::frontend
