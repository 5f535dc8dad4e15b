// Checks a call against its op's schema.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "runtime/plan/verify/checks.h"
#include "support/text.h"

namespace plait::plan::checks {
namespace {

[[noreturn]] void refuseUnknown(const char* what, std::string_view name) {
  throw InputError(
      fmt::format("this Plait does not know the {} {}; compile the model again, or upgrade Plait", what, quote(name)));
}

const OperandSchema& schemaFor(const OpSchema& schema, const Operand& operand) {
  if (const OperandSchema* input = findNamed(schema.inputs, operand.name)) return *input;
  if (const OperandSchema* result = findNamed(schema.results, operand.name)) return *result;
  refuseUnknown("operand", operand.name);
}

void checkOperand(const OpSchema& schema, const Operand& operand) {
  const OperandSchema& expected = schemaFor(schema, operand);
  const std::vector<Extent>& strides = operand.view.strides;
  require(operand.writes == (findNamed(schema.results, operand.name) != nullptr), "it has the wrong access");
  require(operand.accumulate == Accumulate::Never || (operand.writes && schema.accumulates), "it cannot be added to");
  require(expected.axes.empty() || expected.axes.size() == operand.shape.size(), "it has the wrong rank");
  require(strides.size() == (expected.layout == Layout::Dense ? 0 : operand.shape.size()),
          "it has the wrong number of strides");
  require(expected.layout != Layout::DenseRows || strides.empty() || strides.back() == Extent::One,
          "its rows are not dense");
}

void checkTypes(const OpSchema& schema, const Call& call) {
  std::map<TypeRule, DType> first;
  for (const Operand& operand : call.operands) first.try_emplace(schemaFor(schema, operand).type, operand.dtype());
  const auto allows = [&](TypeRule rule, DType dtype) {
    if (isFloat8(dtype) != (rule == TypeRule::Float8)) return false;
    switch (rule) {
      case TypeRule::Any:
      case TypeRule::Float8: return true;
      case TypeRule::Float: return isFloat(dtype);
      case TypeRule::Narrow: return isFloat(dtype) && dtype == first[rule];
      case TypeRule::Accumulator:
        return (dtype == DType::F32 || dtype == first[TypeRule::Narrow]) && dtype == first[rule];
      case TypeRule::Wide: return dtype == computeType(first[rule]);
      case TypeRule::F32: return dtype == DType::F32;
      case TypeRule::I64: return dtype == DType::I64;
    }
    return false;
  };
  for (const Operand& operand : call.operands) {
    if (allows(schemaFor(schema, operand).type, operand.dtype())) continue;
    throw InputError(fmt::format("its dtypes do not go together: {} cannot take {} as {}", call.op, quote(operand.name),
                                 dtypeName(operand.dtype())));
  }
}

}  // namespace

void call(const Call& call) {
  const OpSchema* schema = findNamed(opSchemas(), call.op);
  if (schema == nullptr) refuseUnknown("op", call.op);
  for (const Operand& operand : call.operands) {
    within([&] { return "operand " + quote(operand.name); },
           [&] {
             require(call.find(operand.name) == &operand, "it stands twice");
             checkOperand(*schema, operand);
           });
  }
  for (const auto* operands : {&schema->inputs, &schema->results}) {
    for (const OperandSchema& operand : *operands) {
      if (!operand.optional && !call.find(operand.name))
        throw InputError("it lacks the operand " + quote(operand.name));
    }
  }
  for (const Attribute& attribute : call.attributes) {
    const AttributeSchema* expected = findNamed(schema->attributes, attribute.name);
    if (expected == nullptr) refuseUnknown("attribute", attribute.name);
    require(attribute.value.index() == static_cast<size_t>(expected->kind), "an attribute has the wrong type");
  }
  checkTypes(*schema, call);
  if (schema->check != nullptr) schema->check(call);
}

void callSizes(const Call& call, const ExtentValues& values) {
  const OpSchema& schema = schemaOf(call.op);
  std::vector<std::pair<std::string_view, int64_t>> named;
  for (const Operand& operand : call.operands) {
    for (size_t axis = 0; const std::string_view name : schemaFor(schema, operand).axes) {
      const int64_t extent = values[operand.shape[axis++]];
      const auto known = std::ranges::find(named, name, &decltype(named)::value_type::first);
      if (known == named.end()) {
        named.emplace_back(name, extent);
      } else if (known->second != extent) {
        throw InputError(fmt::format("its operands disagree on {}: {} and {}", quote(name), known->second, extent));
      }
    }
  }
  if (schema.checkSizes != nullptr) schema.checkSizes(call, values);
}

}  // namespace plait::plan::checks
