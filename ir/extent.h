// Symbolic integers: polynomials in a call's sizes and a device's coordinates, kept in one canonical form so that
// shapes can be compared.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace plait::ir {

struct Atom;

/// Arithmetic throws InputError where a coefficient overflows.
class Extent {
 public:
  /// `coefficient` times the product of `atoms`, which are sorted.
  struct Term {
    int64_t coefficient = 1;
    std::vector<std::shared_ptr<const Atom>> atoms;
  };

  Extent(int64_t value = 0) : constant_(value) {}

  /// A size that each call brings, from 1 to `bound`. `batch` says that it counts samples.
  static Extent size(std::string name, int64_t bound, bool batch);
  /// The position on the mesh's `axis`, from 0 to `count` - 1.
  static Extent coordinate(const std::string& axis, int64_t count);
  /// `capacity`, as the number of rows in the order that the layer `routing` gives them (ir/routed_rows.h).
  static Extent routed(std::string routing, const Extent& capacity);

  friend Extent operator+(const Extent& a, const Extent& b);
  friend Extent operator-(const Extent& a, const Extent& b);
  friend Extent operator*(const Extent& a, const Extent& b);
  /// Rounds down; 0 where `b` is 0.
  friend Extent floorDiv(const Extent& a, const Extent& b);
  friend Extent min(const Extent& a, const Extent& b);
  friend Extent max(const Extent& a, const Extent& b);
  /// Equal forms mean equal values; different forms may still have equal values.
  friend bool operator==(const Extent& a, const Extent& b);
  friend llvm::hash_code hash_value(const Extent& extent);

  /// The quotient, if it is exact for all sizes and coordinates by the form alone.
  std::optional<Extent> exactDiv(const Extent& divisor) const;

  std::optional<int64_t> asConstant() const { return polynomial_ ? std::nullopt : std::optional(constant_); }
  /// Null unless it is just one `routed` extent.
  const Atom* asRouted() const;
  /// Proved for all sizes and coordinates; not always tight.
  int64_t lowerBound() const;
  int64_t upperBound() const;
  /// A number that always divides it; 0 for the constant 0.
  int64_t multipleOf() const;
  /// The value for a full batch, at coordinate 0, which has the largest part of anything that is cut.
  int64_t atBounds() const;

  bool mentions(llvm::function_ref<bool(const Atom&)> wanted) const;
  bool dependsOnBatch() const;

  /// The value is `constantTerm()` plus the sum of `terms()`.
  int64_t constantTerm() const { return constant_; }
  llvm::ArrayRef<Term> terms() const;

  /// For people: "2*batch". `spelling()` also has the bounds, as the IR is printed: 2*rows("batch", 64).
  std::string str() const;
  std::string spelling() const;

 private:
  struct Polynomial;
  static Extent fromAtom(Atom atom);
  static Extent fromTerms(std::vector<Term> terms, int64_t constant);

  int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

/// What a polynomial cannot take apart.
struct Atom {
  enum class Kind : uint8_t { Size, Coordinate, Div, Min, Max, Routed };
  Kind kind = Kind::Size;
  std::string name;  ///< Of the size, the coordinate's axis or the routing.
  bool batch = false;
  Extent lhs;  ///< Div, Min and Max; and the value of Routed.
  Extent rhs;
  int64_t low = 0;
  int64_t high = 0;
  std::string spelling;  ///< Its identity.
};

/// The largest extent that divides both by their form alone.
Extent commonFactor(const Extent& a, const Extent& b);
Extent product(llvm::ArrayRef<Extent> extents);
/// For people: "[batch, 1024, 768]".
std::string formatShape(llvm::ArrayRef<Extent> shape);

}  // namespace plait::ir
