// Finds the kernels and thin matmuls that can run inside a neighbouring matmul (runtime/plan/epilogue.h).
#include "codegen/passes.h"
#include "ir/primitive.h"
#include "passes/module_pass.h"
#include "runtime/plan/epilogue.h"

namespace plait::codegen {

#define GEN_PASS_DEF_PAIREPILOGUESPASS
#include "codegen/passes.h.inc"

namespace {

/// Whether `view` visits all rows of `product` in order, and in them all columns or one half.
bool walksRowsOf(ViewAttr view, ViewAttr product) {
  const llvm::ArrayRef<ir::Extent> shape = view.getShape();
  const ir::Extent rows = product.getShape().drop_back().back();
  const ir::Extent columns = product.getShape().back();
  const ir::Extent pitch = product.getStrides().drop_back().back();
  if (view.getDtype() != product.getDtype() || view.getStrides().back() != 1) return false;
  if (shape.size() == 1) {
    return shape[0] == rows * columns && pitch == columns && columns.multipleOf() % 8 == 0 &&
           view.getOffset() == product.getOffset();
  }
  ir::Extent visited = 1;
  for (auto [extent, stride] : llvm::reverse(llvm::zip(shape.drop_back(), view.getStrides().drop_back()))) {
    if (extent != 1 && stride != visited * pitch) return false;
    visited = visited * extent;
  }
  const bool half = shape.back() * 2 == columns && shape.back().multipleOf() % 8 == 0;
  return visited == rows && (half || shape.back() == columns) &&
         (view.getOffset() == product.getOffset() || (half && view.getOffset() == product.getOffset() + shape.back()));
}

/// The result of a call that takes an epilogue, if it is one matrix of bf16 with this `access`.
std::optional<BufferUse> productOf(LaunchOp launch, Access access) {
  const auto call = llvm::dyn_cast<CallAttr>(launch.getWork());
  if (!call || !plan::findNamed(plan::schemaOf(call.getOp()).attributes, "epilogue")) return std::nullopt;
  const BufferUse product = usesOf(launch).back();
  const ViewAttr view = product.view;
  const bool fits = view.getAccess() == access && view.getDtype() == DType::BF16 && !view.getStrides().empty() &&
                    view.getStrides().back() == 1 && ir::product(view.getShape().drop_back(2)) == 1;
  return fits ? std::optional(product) : std::nullopt;
}

void mark(LaunchOp launch, llvm::StringRef flag) {
  const auto call = llvm::cast<CallAttr>(launch.getWork());
  mlir::NamedAttrList settings(call.getSettings());
  settings.set(flag, mlir::Builder(launch).getI64IntegerAttr(1));
  launch.setWorkAttr(CallAttr::get(launch.getContext(), call.getOp(), settings.getDictionary(launch.getContext())));
}

/// The last of the `earlier` launches, if they are thin matmuls that write all that `matmul` adds to.
llvm::ArrayRef<LaunchOp> addendsOf(LaunchOp matmul, llvm::ArrayRef<LaunchOp> earlier) {
  const std::optional<BufferUse> sum = productOf(matmul, Access::Add);
  if (!sum) return {};
  ir::Extent end = sum->view.getOffset() + sum->view.getShape().back();
  for (size_t count = 1; count <= std::min<size_t>(earlier.size(), plan::kMaxAddends); ++count) {
    const LaunchOp thin = earlier[earlier.size() - count];
    const std::optional<BufferUse> part = productOf(thin, Access::Write);
    if (!part || part->buffer != sum->buffer || part->view.getShape().drop_back() != sum->view.getShape().drop_back() ||
        part->view.getOffset() + part->view.getShape().back() != end ||
        usesOf(thin).front().view.getShape().back().upperBound() > plan::kMaxAddendTerms)
      break;
    end = part->view.getOffset();
    if (end == sum->view.getOffset()) return earlier.take_back(count);
  }
  return {};
}

void pairWithNext(llvm::ArrayRef<LaunchOp> addends, LaunchOp matmul, LaunchOp next) {
  const std::optional<BufferUse> product = productOf(matmul, addends.empty() ? Access::Write : Access::Add);
  const auto kernel = llvm::dyn_cast<KernelAttr>(next.getWork());
  if (!product || !kernel || matmul.getStream() != next.getStream()) return;
  const plan::Program& program = kernel.getProgram().getValue();
  if (!plan::suitsEpilogue(program) || next.getViews().size() != program.operands.size()) return;

  bool reads = false;
  bool overwrites = false;
  for (auto [buffer, view] : usesOf(next)) {
    if (buffer == product->buffer) {
      if (!walksRowsOf(view, product->view)) return;
      reads |= !view.writes();
      overwrites |= view.writes() && ir::product(view.getShape()) == ir::product(product->view.getShape());
    } else if (view.writes() && llvm::is_contained(matmul.getBuffers(), buffer.getResult())) {
      return;  // Other tiles still need what is there.
    }
  }
  if (!reads) return;

  BufferOp buffer = product->buffer;
  const auto isPair = [&](mlir::Operation* user) {
    return user == matmul || user == next || llvm::is_contained(addends, user);
  };
  const bool unused = buffer.getKind() == BufferKind::Scratch && llvm::all_of(buffer->getUsers(), isPair);
  mark(matmul, "epilogue");
  if (overwrites || unused) mark(matmul, "temporary");
}

void markChains(FragmentOp fragment) {
  const auto launches = llvm::to_vector(fragment.getOps<LaunchOp>());
  llvm::SmallVector<LaunchOp> computed;
  for (size_t index = 0; index < launches.size(); ++index) {
    LaunchOp launch = launches[index];
    if (launch.getStream() != Stream::Compute) continue;
    const llvm::ArrayRef<LaunchOp> addends = addendsOf(launch, computed);
    for (const LaunchOp addend : addends) mark(addend, "addend");
    if (index + 1 < launches.size()) pairWithNext(addends, launch, launches[index + 1]);
    computed.push_back(launch);
  }
}

class PairEpiloguesPass : public passes::ModulePass<impl::PairEpiloguesPassBase<PairEpiloguesPass>, ir::Form::Streamed,
                                                    ir::Form::Streamed> {
  void rewrite(ir::Declarations& declarations) override {
    for (ir::EntryOp entry : declarations.entries) {
      for (FragmentOp fragment : entry.getOps<FragmentOp>()) markChains(fragment);
    }
  }
};

}  // namespace
}  // namespace plait::codegen
