#include "ir/builder.h"
#include "llvm/ADT/MapVector.h"
#include "passes/graph/hoist_slices.h"
#include "passes/module_pass.h"

namespace plait::passes {

#define GEN_PASS_DEF_MERGESLICESPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;

Extent endOf(SliceOp slice) { return slice.getStart() + slice.getType().dim(slice.getDim()); }

/// `slices` are in the order of their ranges, which do not overlap.
void replaceBySplit(llvm::ArrayRef<SliceOp> slices) {
  SliceOp first = *llvm::min_element(slices, [](SliceOp a, SliceOp b) { return a->isBeforeInBlock(b); });
  const auto dim = static_cast<int32_t>(first.getDim());
  Shape sizes;
  llvm::SmallVector<size_t> positions;
  Extent covered = 0;
  for (SliceOp slice : slices) {
    if (slice.getStart() != covered) sizes.push_back(slice.getStart() - covered);
    positions.push_back(sizes.size());
    sizes.push_back(slice.getType().dim(dim));
    covered = endOf(slice);
  }
  const Extent whole = shapeOf(first.getInput())[dim];
  if (covered != whole) sizes.push_back(whole - covered);
  const llvm::SmallVector<mlir::Value> pieces = Builder(first).split(first.getInput(), dim, sizes);
  for (auto [slice, position] : llvm::zip(slices, positions)) {
    slice->replaceAllUsesWith(mlir::ValueRange(pieces[position]));
    slice->erase();
  }
}

/// Adds `slice` to a run of ranges, if it provably overlaps none.
bool insert(std::vector<SliceOp>& run, SliceOp slice) {
  auto endsBefore = [](SliceOp a, SliceOp b) { return (b.getStart() - endOf(a)).lowerBound() >= 0; };
  const auto next = llvm::find_if(run, [&](SliceOp other) { return !endsBefore(other, slice); });
  if (next != run.end() && !endsBefore(slice, *next)) return false;
  run.insert(next, slice);
  return true;
}

class MergeSlicesPass : public ModulePass<impl::MergeSlicesPassBase<MergeSlicesPass>, Form::Whole> {
  void rewrite(Declarations& declarations) override {
    for (EntryOp entry : declarations.entries) {
      hoistSlices(entry);
      llvm::MapVector<std::pair<mlir::Value, uint32_t>, std::vector<std::vector<SliceOp>>> siblings;
      for (SliceOp slice : entry.getOps<SliceOp>()) {
        std::vector<std::vector<SliceOp>>& runs = siblings[{slice.getInput(), slice.getDim()}];
        if (llvm::none_of(runs, [&](std::vector<SliceOp>& run) { return insert(run, slice); })) runs.push_back({slice});
      }
      for (auto& [source, runs] : siblings)
        for (const std::vector<SliceOp>& run : runs) replaceBySplit(run);
    }
  }
};

}  // namespace

}  // namespace plait::passes
