#include "ir/extent.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"
#include "plait/error.h"

namespace plait::ir {

struct Extent::Polynomial {
  std::vector<Term> terms;
  int64_t low = 0;  // Of the terms' sum.
  int64_t high = 0;
  llvm::hash_code hash = 0;
};

namespace {

using AtomPointer = std::shared_ptr<const Atom>;
__extension__ using Wide = __int128;

int64_t checked(Wide value) {
  if (value > std::numeric_limits<int64_t>::max() / 2 || value < std::numeric_limits<int64_t>::min() / 2)
    throw InputError("a size is too large: it does not fit in 62 bits");
  return static_cast<int64_t>(value);
}

int64_t divideDown(int64_t a, int64_t b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

bool atomLess(const AtomPointer& a, const AtomPointer& b) { return a != b && a->spelling < b->spelling; }

bool sameAtoms(const Extent::Term& a, const Extent::Term& b) {
  return std::ranges::equal(a.atoms, b.atoms,
                            [](const auto& x, const auto& y) { return x == y || x->spelling == y->spelling; });
}

/// All terms, the constant among them.
std::vector<Extent::Term> allTerms(const Extent& extent) {
  std::vector<Extent::Term> terms = extent.terms().vec();
  if (extent.constantTerm() != 0) terms.push_back({extent.constantTerm(), {}});
  return terms;
}

const char* functionName(Atom::Kind kind) {
  return kind == Atom::Kind::Div ? "div" : kind == Atom::Kind::Min ? "min" : "max";
}

std::string format(const Extent& extent, llvm::function_ref<std::string(const Atom&)> formatAtom) {
  std::string text;
  for (const Extent::Term& term : allTerms(extent)) {
    const bool negative = term.coefficient < 0;
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    std::vector<std::string> factors;
    if (std::abs(term.coefficient) != 1 || term.atoms.empty())
      factors.push_back(std::to_string(std::abs(term.coefficient)));
    for (const AtomPointer& atom : term.atoms) factors.push_back(formatAtom(*atom));
    text += llvm::join(factors, "*");
  }
  return text.empty() ? "0" : text;
}

Atom binaryAtom(Atom::Kind kind, const Extent& a, const Extent& b, int64_t low, int64_t high) {
  return {.kind = kind,
          .lhs = a,
          .rhs = b,
          .low = low,
          .high = high,
          .spelling = std::string(functionName(kind)) + "(" + a.spelling() + ", " + b.spelling() + ")"};
}

}  // namespace

Extent Extent::fromAtom(Atom atom) {
  // A batch of one stays symbolic, so that its axis is still known to count samples. Routed rows do likewise.
  if (atom.low == atom.high && atom.kind != Atom::Kind::Size && atom.kind != Atom::Kind::Routed) return atom.low;
  return fromTerms({{1, {std::make_shared<const Atom>(std::move(atom))}}}, 0);
}

Extent Extent::fromTerms(std::vector<Term> terms, int64_t constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return std::ranges::lexicographical_compare(a.atoms, b.atoms, atomLess);
  });
  Polynomial sum;
  for (Term& term : terms) {
    if (term.atoms.empty()) {
      constant = checked(Wide(constant) + term.coefficient);
    } else if (!sum.terms.empty() && sameAtoms(sum.terms.back(), term)) {
      sum.terms.back().coefficient = checked(Wide(sum.terms.back().coefficient) + term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  for (const Term& term : sum.terms) {
    Wide low = term.coefficient;
    Wide high = term.coefficient;
    sum.hash = llvm::hash_combine(sum.hash, term.coefficient);
    for (const AtomPointer& atom : term.atoms) {
      const auto [least, most] = std::minmax({low * atom->low, low * atom->high, high * atom->low, high * atom->high});
      low = checked(least);
      high = checked(most);
      sum.hash = llvm::hash_combine(sum.hash, atom->spelling);
    }
    sum.low = checked(sum.low + low);
    sum.high = checked(sum.high + high);
  }
  Extent result(constant);
  if (!sum.terms.empty()) result.polynomial_ = std::make_shared<const Polynomial>(std::move(sum));
  return result;
}

Extent Extent::size(std::string name, int64_t bound, bool batch) {
  std::string spelling = batch ? "rows(\"" : "size(\"";
  llvm::raw_string_ostream stream(spelling);
  llvm::printEscapedString(name, stream);
  stream << "\", " << bound << ")";
  return fromAtom({.name = std::move(name), .batch = batch, .low = 1, .high = bound, .spelling = spelling});
}

Extent Extent::coordinate(const std::string& axis, int64_t count) {
  if (count == 1) return 0;
  return fromAtom({.kind = Atom::Kind::Coordinate,
                   .name = axis,
                   .high = count - 1,
                   .spelling = axis + "(" + std::to_string(count) + ")"});
}

Extent Extent::routed(std::string routing, const Extent& capacity) {
  std::string spelling = "routed(\"";
  llvm::raw_string_ostream stream(spelling);
  llvm::printEscapedString(routing, stream);
  stream << "\", " << capacity.spelling() << ")";
  return fromAtom({.kind = Atom::Kind::Routed,
                   .name = std::move(routing),
                   .lhs = capacity,
                   .low = capacity.lowerBound(),
                   .high = capacity.upperBound(),
                   .spelling = spelling});
}

const Atom* Extent::asRouted() const {
  if (constant_ != 0 || terms().size() != 1 || terms()[0].coefficient != 1 || terms()[0].atoms.size() != 1)
    return nullptr;
  const Atom* atom = terms()[0].atoms[0].get();
  return atom->kind == Atom::Kind::Routed ? atom : nullptr;
}

Extent operator+(const Extent& a, const Extent& b) {
  Extent sum = a.polynomial_ ? a : b;
  sum.constant_ = checked(Wide(a.constant_) + b.constant_);
  if (!a.polynomial_ || !b.polynomial_) return sum;
  std::vector<Extent::Term> terms = a.terms().vec();
  llvm::append_range(terms, b.terms());
  return Extent::fromTerms(std::move(terms), sum.constant_);
}

Extent operator-(const Extent& a, const Extent& b) { return a + b * -1; }

Extent operator*(const Extent& a, const Extent& b) {
  if (!a.polynomial_ && !b.polynomial_) return checked(Wide(a.constant_) * b.constant_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (!a.polynomial_) return b * a;
  std::vector<Extent::Term> terms;
  if (!b.polynomial_) {
    terms = a.terms().vec();
    for (Extent::Term& term : terms) term.coefficient = checked(Wide(term.coefficient) * b.constant_);
    return Extent::fromTerms(std::move(terms), checked(Wide(a.constant_) * b.constant_));
  }
  for (const Extent::Term& x : allTerms(a)) {
    for (const Extent::Term& y : allTerms(b)) {
      terms.push_back({checked(Wide(x.coefficient) * y.coefficient), {}});
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(terms.back().atoms), atomLess);
    }
  }
  return Extent::fromTerms(std::move(terms), 0);
}

Extent floorDiv(const Extent& a, const Extent& b) {
  if (a.asConstant() && b.asConstant()) return divideDown(a.constant_, b.constant_);
  if (b.lowerBound() <= 0) {
    const int64_t reach = std::max(std::abs(a.lowerBound()), std::abs(a.upperBound()));
    const bool positive = a.lowerBound() >= 0 && b.lowerBound() == 0;
    return Extent::fromAtom(binaryAtom(Atom::Kind::Div, a, b, positive ? 0 : -reach, reach));
  }
  if (std::optional<Extent> exact = a.exactDiv(b)) return *exact;
  const auto [low, high] =
      std::minmax({divideDown(a.lowerBound(), b.lowerBound()), divideDown(a.lowerBound(), b.upperBound()),
                   divideDown(a.upperBound(), b.lowerBound()), divideDown(a.upperBound(), b.upperBound())});
  return Extent::fromAtom(binaryAtom(Atom::Kind::Div, a, b, low, high));
}

Extent min(const Extent& a, const Extent& b) {
  const Extent gap = a - b;
  if (gap.upperBound() <= 0) return a;
  if (gap.lowerBound() >= 0) return b;
  return Extent::fromAtom(binaryAtom(Atom::Kind::Min, a, b, std::min(a.lowerBound(), b.lowerBound()),
                                     std::min(a.upperBound(), b.upperBound())));
}

Extent max(const Extent& a, const Extent& b) {
  const Extent gap = a - b;
  if (gap.lowerBound() >= 0) return a;
  if (gap.upperBound() <= 0) return b;
  return Extent::fromAtom(binaryAtom(Atom::Kind::Max, a, b, std::max(a.lowerBound(), b.lowerBound()),
                                     std::max(a.upperBound(), b.upperBound())));
}

bool operator==(const Extent& a, const Extent& b) {
  if (a.constant_ != b.constant_) return false;
  return a.polynomial_ == b.polynomial_ ||
         std::ranges::equal(a.terms(), b.terms(), [](const Extent::Term& x, const Extent::Term& y) {
           return x.coefficient == y.coefficient && sameAtoms(x, y);
         });
}

llvm::hash_code hash_value(const Extent& extent) {
  return llvm::hash_combine(extent.constant_, extent.polynomial_ ? extent.polynomial_->hash : llvm::hash_code(0));
}

std::optional<Extent> Extent::exactDiv(const Extent& divisor) const {
  if (divisor == 0) return std::nullopt;
  if (divisor == 1) return *this;
  if (!divisor.polynomial_) {
    if (multipleOf() % divisor.constant_ != 0) return std::nullopt;
    std::vector<Term> parts = terms().vec();
    for (Term& term : parts) term.coefficient /= divisor.constant_;
    return fromTerms(std::move(parts), constant_ / divisor.constant_);
  }
  if (*this == divisor) return 1;
  // Long division, which needs an order of terms that products keep: by degree, then by atoms.
  auto leading = [](const Extent& extent) {
    return std::ranges::max(allTerms(extent), [](const Term& a, const Term& b) {
      if (a.atoms.size() != b.atoms.size()) return a.atoms.size() < b.atoms.size();
      return std::ranges::lexicographical_compare(b.atoms, a.atoms, atomLess);
    });
  };
  const Term lead = leading(divisor);
  Extent quotient = 0;
  for (Extent rest = *this; rest != 0;) {
    const Term top = leading(rest);
    if (top.coefficient % lead.coefficient != 0 || !std::ranges::includes(top.atoms, lead.atoms, atomLess))
      return std::nullopt;
    Term ratio{top.coefficient / lead.coefficient, {}};
    std::ranges::set_difference(top.atoms, lead.atoms, std::back_inserter(ratio.atoms), atomLess);
    const Extent step = fromTerms({ratio}, 0);
    quotient = quotient + step;
    rest = rest - step * divisor;
  }
  return quotient;
}

int64_t Extent::lowerBound() const { return constant_ + (polynomial_ ? polynomial_->low : 0); }
int64_t Extent::upperBound() const { return constant_ + (polynomial_ ? polynomial_->high : 0); }

int64_t Extent::multipleOf() const {
  int64_t factor = std::abs(constant_);
  for (const Term& term : terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

int64_t Extent::atBounds() const {
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t value = term.coefficient;
    for (const AtomPointer& atom : term.atoms) {
      const int64_t a = atom->lhs.atBounds();
      const int64_t b = atom->rhs.atBounds();
      value *= atom->kind == Atom::Kind::Size  ? atom->high
               : atom->kind == Atom::Kind::Div ? divideDown(a, b)
               : atom->kind == Atom::Kind::Min ? std::min(a, b)
               : atom->kind == Atom::Kind::Max ? std::max(a, b)
                                               : a;  // A coordinate's is 0.
    }
    sum += value;
  }
  return sum;
}

bool Extent::mentions(llvm::function_ref<bool(const Atom&)> wanted) const {
  for (const Term& term : terms())
    for (const AtomPointer& atom : term.atoms)
      if (wanted(*atom) || atom->lhs.mentions(wanted) || atom->rhs.mentions(wanted)) return true;
  return false;
}

bool Extent::dependsOnBatch() const {
  return mentions([](const Atom& atom) { return atom.batch; });
}

llvm::ArrayRef<Extent::Term> Extent::terms() const {
  return polynomial_ ? llvm::ArrayRef(polynomial_->terms) : llvm::ArrayRef<Term>();
}

std::string Extent::str() const {
  return format(*this, [](const Atom& atom) -> std::string {
    if (atom.kind == Atom::Kind::Size || atom.kind == Atom::Kind::Coordinate) return atom.name;
    if (atom.kind == Atom::Kind::Routed) return "routed rows";
    return std::string(functionName(atom.kind)) + "(" + atom.lhs.str() + ", " + atom.rhs.str() + ")";
  });
}

std::string Extent::spelling() const {
  return format(*this, [](const Atom& atom) { return atom.spelling; });
}

Extent commonFactor(const Extent& a, const Extent& b) {
  if (a.exactDiv(b)) return b;
  if (b.exactDiv(a)) return a;
  std::vector<Extent::Term> terms = allTerms(a);
  llvm::append_range(terms, allTerms(b));
  Extent factor = std::max<int64_t>(1, std::gcd(a.multipleOf(), b.multipleOf()));
  for (const AtomPointer& atom : terms.empty() ? std::vector<AtomPointer>() : terms.front().atoms) {
    if (atom->kind != Atom::Kind::Size) continue;
    const Extent larger = factor * Extent::size(atom->name, atom->high, atom->batch);
    if (a.exactDiv(larger) && b.exactDiv(larger)) factor = larger;
  }
  return factor;
}

Extent product(llvm::ArrayRef<Extent> extents) {
  // Constants multiply without building a polynomial, so they go first.
  Extent constant = 1;
  Extent variable = 1;
  for (const Extent& extent : extents) {
    Extent& own = extent.asConstant() ? constant : variable;
    own = own * extent;
  }
  return variable * constant;
}

std::string formatShape(llvm::ArrayRef<Extent> shape) {
  return "[" + llvm::join(llvm::map_range(shape, [](const Extent& extent) { return extent.str(); }), ", ") + "]";
}

}  // namespace plait::ir
