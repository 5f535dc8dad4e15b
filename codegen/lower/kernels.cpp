// Fused regions and multi-tensor kernels.
#include "codegen/lower/lowering.h"
#include "codegen/lower/program.h"
#include "ir/routed_rows.h"
#include "plait/error.h"

namespace plait::codegen {

using Mode = plan::Store::Mode;

struct Lowering::Operands {
  Operands(const Lowering& lowering, Operation* op) {
    for (Value operand : op->getOperands()) byBuffer[lowering.refOf(operand).buffer].push_back(operand);
  }
  llvm::DenseMap<int32_t, llvm::SmallVector<Value, 1>> byBuffer;
  llvm::DenseSet<Value> overwritten;
};

Lowering::Destination Lowering::elementDestination(Value result, llvm::ArrayRef<Value> peers, Operands& operands) {
  if (const Destination* destination = destinationFor(result)) return *destination;
  if (const auto found = destinations_.find(result);
      found != destinations_.end() && found->second.after == uses_.timeOf(op_)) {
    // This op is the state's last reader. It may update it if each point reads only what it writes.
    const Destination& destination = found->second;
    const llvm::SmallVector<Value, 1> readers = operands.byBuffer.lookup(destination.ref.buffer);
    const auto harmless = [&](Value operand) {
      const bool isWhole = operand.getDefiningOp<ir::StateOp>() != nullptr;
      if (refOf(operand).offset != destination.ref.offset) return isWhole;  // A neighbour in the same buffer.
      return refOf(operand).sameAs(destination.ref) && llvm::count(peers, operand) == llvm::count(readers, operand);
    };
    if (llvm::all_of(readers, harmless)) return destination;
  }
  // Another stream may still be reading an operand that has had other readers.
  llvm::SmallVector<Value> candidates = llvm::filter_to_vector(peers, [](Value peer) { return peer.hasOneUse(); });
  llvm::copy_if(peers, std::back_inserter(candidates), [](Value peer) { return !peer.hasOneUse(); });
  for (Value peer : candidates) {
    const Ref& ref = refOf(peer);
    // Part of a buffer would keep all of it alive.
    const bool fits = ref.dtype == dtypeOf(result) && ref.elements() == contents_[ref.buffer].elements &&
                      ref.sameAs(layoutFor(result, ref.buffer, ref.dtype));
    if (fits && mayOverwrite(peer) && operands.overwritten.insert(peer).second)
      return {*ref.reshape(ir::shapeOf(result))};
  }
  return {allocateFor(result, dtypeOf(result))};
}

void Lowering::lowerFused(ir::FusedOp op) {
  const llvm::ArrayRef<ir::Extent> domain = op.getDomain().getShape();
  ProgramBuilder program(domain, op.getColumnAxis());
  llvm::SmallVector<Ref> arguments;
  llvm::SmallVector<Value> peers;
  for (auto [operand, argument] : llvm::zip(op.getInputs(), op.getBody()->getArguments())) {
    arguments.push_back(*refOf(operand).reshape(ir::shapeOf(argument)));
    if (ir::shapeOf(argument) == domain && llvm::none_of(argument.getUsers(), llvm::IsaPred<ir::LookupOp>))
      peers.push_back(operand);
  }
  const llvm::SmallVector<int32_t> nodes = program.addBody(*op.getBody(), arguments);
  if (const auto idle = op->getAttrOfType<ir::ExtentAttr>(ir::kIdleRows)) program.limitRows(idle.getValue());
  Operands operands(*this, op);
  for (auto [result, yielded, node] : llvm::zip(op.getResults(), op.getBody()->back().getOperands(), nodes)) {
    const Mode mode = program.modeOf(yielded);
    const Destination place =
        elementDestination(result, mode == Mode::Element ? peers : llvm::ArrayRef<Value>(), operands);
    program.store(node, *place.ref.reshape(ir::shapeOf(yielded)), mode, place.accumulates);
    bind(result, place.ref);
  }
  const bool reduces = !op.getOps<ir::ReduceOp>().empty();
  emit(std::move(program).finish(op.getContext()), reduces ? "reduction" : domain.empty() ? "scalars" : "elementwise");
}

void Lowering::lowerMultiTensor(ir::MultiTensorOp op) {
  mlir::Block& body = *op.getBody();
  const size_t width = body.getNumArguments() - op.getScalars();
  const size_t yields = body.back().getNumOperands();
  const llvm::SmallVector<Ref> scalars = llvm::map_to_vector(op.getInputs().take_back(op.getScalars()),
                                                             [&](Value scalar) { return *refOf(scalar).reshape({}); });
  llvm::SmallVector<Ref> sums;
  if (op.getSums()) {
    for (Value sum : op.getResults()) {
      bind(sum, denseDestination(sum, dtypeOf(sum)));
      sums.push_back(*refOf(sum).reshape({}));
    }
  }
  // Parts whose dtypes agree share a kernel. A sum must be one kernel, and so reads f32 unless all agree.
  const auto uniformDtype = [&](size_t place) {
    const auto dtypeIn = [&](size_t part) { return refOf(op.getOperand(part * width + place)).dtype; };
    return llvm::all_equal(llvm::map_range(llvm::seq<size_t>(op.getParts()), dtypeIn)) ? dtypeIn(0) : plan::DType::F32;
  };
  llvm::SmallVector<plan::DType> sumDtypes;
  if (op.getSums() && op.getParts() > 0) sumDtypes = llvm::map_to_vector(llvm::seq(width), uniformDtype);

  struct Part {
    ir::Extent count;
    llvm::SmallVector<Ref> operands;  // In the program's order.
  };
  std::map<std::vector<plan::DType>, std::vector<Part>> kernels;
  Operands operands(*this, op);
  for (size_t index = 0; index < op.getParts(); ++index) {
    const llvm::SmallVector<Value> tuple = op.getInputs().slice(index * width, width);
    Part part{ir::typeOf(tuple.front()).elements()};
    for (auto [place, value] : llvm::enumerate(tuple)) {
      const Ref& ref = refOf(value);
      part.operands.push_back(copyUnless(ref.isDense(), ref, op.getSums() ? sumDtypes[place] : ref.dtype));
    }
    llvm::append_range(part.operands, scalars);
    llvm::append_range(part.operands, sums);
    for (Value result : op.getResults().slice(op.getSums() ? 0 : index * yields, op.getSums() ? 0 : yields)) {
      const Destination place = elementDestination(result, tuple, operands);
      bind(result, place.ref.isDense() && !place.accumulates ? place.ref : allocate(place.ref.shape, dtypeOf(result)));
      part.operands.push_back(refOf(result));
    }
    std::vector<plan::DType> dtypes;
    for (const Ref& ref : part.operands) dtypes.push_back(ref.dtype);
    kernels[dtypes].push_back(std::move(part));
  }
  if (kernels.empty() && op.getSums()) throw InternalError("a sum over no tensors has reached a kernel");

  for (const auto& [dtypes, parts] : kernels) {
    // The program is that of a part with two elements.
    llvm::SmallVector<Ref> pattern;
    for (auto [place, ref] : llvm::enumerate(parts.front().operands)) {
      const bool moves = place < width || (place >= body.getNumArguments() && !op.getSums());
      pattern.push_back(Ref::dense(ref.buffer, ref.dtype, {moves ? 2 : 1}));
    }
    ProgramBuilder program({2});
    for (auto [place, node] : llvm::enumerate(program.addBody(body, pattern)))
      program.store(node, pattern[body.getNumArguments() + place], op.getSums() ? Mode::TotalSum : Mode::Element,
                    false);
    Instruction kernel = std::move(program).finish(op.getContext());
    if (!llvm::cast<KernelAttr>(kernel.work).getParameters().empty())
      throw InternalError("a multi-tensor kernel's body has a large or variable integer");
    const std::vector<Operand> model = std::exchange(kernel.operands, {});
    for (const Part& part : parts) {
      for (auto [ref, like] : llvm::zip(part.operands, model))
        kernel.operands.push_back({{ref.buffer, ref.dtype, ref.offset, {part.count}, like.ref.strides}, like.access});
    }
    emit(std::move(kernel), op.getSums() ? "sum over tensors" : "multi-tensor");
  }
}

}  // namespace plait::codegen
