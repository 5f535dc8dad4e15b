// Counts the arithmetic that the model itself needs, before any strategy adds to it.
#include <cmath>
#include <map>
#include <set>
#include <string>

#include "ir/primitive.h"
#include "passes/module_pass.h"

namespace plait::passes {

#define GEN_PASS_DEF_COUNTFLOPSPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;

using Powers = std::map<std::string, double>;  ///< By the size's name.

/// A whole tensor's extent where the size `halved` is half its bound, and the others are at theirs. Nothing is rounded.
double withHalved(const Extent& extent, llvm::StringRef halved) {
  const auto valueOf = [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::Size) return static_cast<double>(atom.high) / (atom.name == halved ? 2 : 1);
    const double lhs = withHalved(atom.lhs, halved), rhs = withHalved(atom.rhs, halved);
    if (atom.kind == Atom::Kind::Routed) return lhs;
    if (atom.kind == Atom::Kind::Div) return rhs == 0 ? 0 : lhs / rhs;
    return atom.kind == Atom::Kind::Min ? std::min(lhs, rhs) : std::max(lhs, rhs);
  };
  auto sum = static_cast<double>(extent.constantTerm());
  for (const Extent::Term& term : extent.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const std::shared_ptr<const Atom>& atom : term.atoms) product *= valueOf(*atom);
    sum += product;
  }
  return sum;
}

void collectSizes(const Extent& extent, std::set<std::string>& sizes) {
  for (const Extent::Term& term : extent.terms()) {
    for (const std::shared_ptr<const Atom>& atom : term.atoms) {
      if (atom->kind == Atom::Kind::Size) sizes.insert(atom->name);
      collectSizes(atom->lhs, sizes);
      collectSizes(atom->rhs, sizes);
    }
  }
}

/// For each size that the op's arithmetic depends on, the power with which it grows.
Powers powersOf(Arithmetic op) {
  std::set<std::string> sizes;
  const double full = neededFlops(op, [&](const Extent& extent) {
    collectSizes(extent, sizes);
    return withHalved(extent, "");
  });
  constexpr double kResolution = 1024;  // So that ops that differ by rounding alone share a term.
  Powers powers;
  for (const std::string& size : sizes) {
    const double halved = neededFlops(op, [&](const Extent& extent) { return withHalved(extent, size); });
    const double power = std::round(std::log2(full / halved) * kResolution) / kResolution;
    if (std::isfinite(power) && power != 0) powers[size] = power;
  }
  return powers;
}

class CountFlopsPass : public ModulePass<impl::CountFlopsPassBase<CountFlopsPass>, Form::Placed> {
  void rewrite(Declarations& declarations) override {
    mlir::Builder builder(&getContext());
    for (EntryOp entry : declarations.entries) {
      std::map<Powers, double> flopsByPowers;
      for (Arithmetic op : entry.getOps<Arithmetic>()) flopsByPowers[powersOf(op)] += op.flops();
      llvm::SmallVector<mlir::Attribute> terms;
      for (const auto& [powers, flops] : flopsByPowers) {
        mlir::NamedAttrList named;
        for (const auto& [size, power] : powers) named.append(size, builder.getF64FloatAttr(power));
        terms.push_back(builder.getDictionaryAttr({builder.getNamedAttr("flops", builder.getF64FloatAttr(flops)),
                                                   builder.getNamedAttr("powers", builder.getDictionaryAttr(named))}));
      }
      if (!terms.empty()) entry->setDiscardableAttr(kModelFlops, builder.getArrayAttr(terms));
    }
  }
};

}  // namespace

}  // namespace plait::passes
