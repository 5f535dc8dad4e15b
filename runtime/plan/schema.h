// What the compiler, the verifier and the simulator know of a primitive op. Each file of runtime/plan/ops holds the
// schemas of one primitive, and the build joins them into one table.
#pragma once

#include <string_view>
#include <vector>

#include "plait/error.h"
#include "runtime/plan/cost.h"

namespace plait::plan {

/// The dtypes that an operand may have. The compiler converts it to one of them.
enum class TypeRule : uint8_t {
  Any,    ///< But FP8, as for all rules but `Float8`.
  Float,  ///< A result has the dtype of the first input.
  Float8,
  Narrow,       ///< One float dtype for all such operands: the plan's precision, as tensor cores take it.
  Accumulator,  ///< One dtype for all such operands: that of the `Narrow` ones, or f32.
  Wide,         ///< One dtype for all such operands: f32 for floats, and i64 for integers.
  F32,
  I64,
};

/// How an operand's elements must lie. The compiler copies what does not.
enum class Layout : uint8_t {
  Dense,      ///< Row-major, and so without strides.
  DenseRows,  ///< The last stride is `Extent::One`.
  Strided,
};

struct OperandSchema {
  std::string_view name;
  TypeRule type = TypeRule::Any;
  Layout layout = Layout::Dense;
  /// Axes of one name have one extent throughout a call. Without names, it may have any shape.
  std::vector<std::string_view> axes;
  bool optional = false;
};

struct AttributeSchema {
  /// In the order of `Attribute::Value`. A flag is an integer.
  enum class Kind : uint8_t { Integer, Real, Extent };
  std::string_view name;
  Kind kind = Kind::Integer;
};

/// Names, and the order of inputs and of results, are those of the op in the IR.
struct OpSchema {
  std::string_view name;
  std::string_view category;  ///< Of its events in traces.
  std::string_view label;     ///< What it does, in the labels of instructions.
  std::vector<OperandSchema> inputs;
  std::vector<OperandSchema> results;
  std::vector<AttributeSchema> attributes;
  bool accumulates = false;  ///< It has one result, and can add to what that holds.

  /// These two are optional, and check with `require` what the fields above cannot say: the first once, and the second
  /// for each set of sizes. They must make sure that the back ends stay within the operands.
  void (*check)(const Call&) = nullptr;
  void (*checkSizes)(const Call&, const ExtentValues&) = nullptr;

  /// The work that it has to do. By default it reads or writes each operand once.
  Cost (*cost)(const SizedCall&) = costOfOperands;
  /// How fast a machine does it. By default it is one kernel that moves those bytes.
  double (*seconds)(const SizedCall&, const Machine&) = secondsOfOneKernel;
};

const std::vector<OpSchema>& opSchemas();

/// Throws InternalError if there is none.
const OpSchema& schemaOf(std::string_view op);

/// Null if no element of the list has that `name`.
template <class T>
const T* findNamed(const std::vector<T>& list, std::string_view name) {
  for (const T& element : list) {
    if (element.name == name) return &element;
  }
  return nullptr;
}

inline void require(bool condition, const char* problem) {
  if (!condition) throw InputError(problem);
}

}  // namespace plait::plan
