#include "codegen/lower/lowering.h"

#include "codegen/lower/program.h"
#include "passes/op_kinds.h"
#include "plait/error.h"
#include "support/rounding.h"

namespace plait::codegen {
namespace {

/// Rows of at least this many elements are padded, to a cache line where that costs next to nothing.
constexpr int64_t kLongRow = 100;
constexpr int64_t kVeryLongRow = 4096;

const char* phaseText(ir::Phase phase) {
  switch (phase) {
    case ir::Phase::Forward: return "";
    case ir::Phase::Backward: return " (backward)";
    case ir::Phase::Weight: return " (weight gradient)";
    case ir::Phase::Update: return " (update)";
  }
  return "";
}

/// Whether the op's results are needed late: a parameter's gradient, or a count of labels.
bool canWait(mlir::Operation* op) {
  if (op->hasAttr(passes::kInOrder)) return false;
  auto primitive = llvm::dyn_cast<ir::Primitive>(op);
  if (primitive ? !ir::schemaOf(primitive).accumulates : !llvm::isa<ir::FusedOp>(op)) return false;
  const auto isInput = [](mlir::Value value) { return value.getDefiningOp<ir::InputOp>() != nullptr; };
  const auto isScalar = [](mlir::Value value) { return ir::typeOf(value).elements() == 1; };
  return ir::placementOf(op).getPhase() == ir::Phase::Weight ||
         (llvm::all_of(op->getOperands(), isInput) && llvm::all_of(op->getResults(), isScalar));
}

}  // namespace

void Lowering::bind(Value value, Ref ref) {
  Time& lastRead = contents_[ref.buffer].lastRead;
  lastRead = std::max(lastRead, uses_.lastRead(value));
  refs_[value] = std::move(ref);
}

Ref Lowering::allocate(llvm::ArrayRef<ir::Extent> shape, plan::DType dtype, BufferKind kind) {
  contents_.push_back({.elements = ir::product(shape)});
  return Ref::dense(writer_.addBuffer(kind, placement_.getGroup(), bytesOf(shape, dtype), perMicrobatch_), dtype,
                    shape);
}

std::optional<ir::Extent> Lowering::pitchFor(Value value) const {
  const llvm::ArrayRef<ir::Extent> shape = ir::shapeOf(value);
  if (ir::squeezed(shape).size() < 2 || shape.back().upperBound() < kLongRow || shape.back().multipleOf() % 8 == 0 ||
      uses_.needsDense(value))
    return std::nullopt;
  return roundUp(shape.back().upperBound(), shape.back().upperBound() < kVeryLongRow ? 8 : 64);
}

Ref Lowering::layoutFor(Value value, int32_t buffer, plan::DType dtype) const {
  ir::Shape shape = ir::shapeOf(value);
  const bool sequenceMajor = declarations_.strategy.getSequenceParallel() &&
                             declarations_.mesh(placement_.getGroup()).count(ir::AxisRole::Tensor) > 1 &&
                             ir::squeezed(shape).size() >= 3 && shape.front().dependsOnBatch();
  if (!sequenceMajor) return Ref::dense(buffer, dtype, shape, pitchFor(value));
  std::swap(shape[0], shape[1]);
  Ref ref = Ref::dense(buffer, dtype, shape, pitchFor(value));
  std::swap(ref.shape[0], ref.shape[1]);
  std::swap(ref.strides[0], ref.strides[1]);
  return ref;
}

Ref Lowering::allocateFor(Value value, plan::DType dtype) {
  ir::Shape padded = ir::shapeOf(value);
  if (const std::optional<ir::Extent> pitch = pitchFor(value)) padded.back() = *pitch;
  const int32_t buffer = allocate(padded, dtype).buffer;
  contents_[buffer].elements = ir::typeOf(value).elements();
  return layoutFor(value, buffer, dtype);
}

Ref Lowering::copyUnless(bool usable, const Ref& ref, plan::DType dtype) {
  if (usable && ref.dtype == dtype) return ref;
  const Ref result = allocate(ref.shape, dtype);
  copy(ref, result);
  return result;
}

void Lowering::copy(const Ref& from, const Ref& to, bool accumulates) {
  ProgramBuilder program(to.shape);
  program.store(program.load(from), to, plan::Store::Mode::Element, accumulates);
  writer_.addCopy(describe(std::move(program).finish(entry_.getContext()), accumulates ? "accumulate" : "copy"));
}

Instruction Lowering::describe(Instruction instruction, llvm::StringRef what) const {
  auto fused = llvm::dyn_cast<ir::FusedOp>(op_);
  const llvm::StringRef layer = fused ? fused.getLabel() : placement_.getLayer().getValue();
  instruction.label = (layer + (layer.empty() ? "" : ": ") + what + phaseText(placement_.getPhase())).str();
  instruction.canWait = canWait(op_);
  instruction.lastMicrobatchOnly = lastMicrobatchOnly_;
  return instruction;
}

void Lowering::enter(Operation* op) {
  auto fragment = llvm::dyn_cast<ir::FragmentOp>(op->getParentOp());
  const ir::PlacementAttr place = ir::placementOf(fragment ? fragment : op);
  auto collective = llvm::dyn_cast<ir::CollectiveStartOp>(op);
  op_ = op;
  placement_ = ir::placementOf(op).withPlace(place.getStage(), place.getGroup());
  lastMicrobatchOnly_ = collective && collective.getLastMicrobatch();
  perMicrobatch_ = place.getRepeated() && !lastMicrobatchOnly_ && !llvm::isa<ir::AccumulateOp, ir::CollectOp>(op);
}

bool Lowering::savesLittleOf(ir::SplitOp op) const {
  constexpr int64_t kMinFreedElements = int64_t{1} << 20;
  const Value whole = op.getInput();
  const int32_t buffer = refOf(whole).buffer;
  if (placement_.getPhase() != ir::Phase::Forward || buffer < firstOwnBuffer_ || contents_[buffer].shared ||
      !uses_.isExclusive(whole))
    return false;
  int64_t saved = 0;
  for (const Value piece : op.getPieces())
    saved += uses_.isSaved(piece) ? ir::typeOf(piece).elements().upperBound() : 0;
  return ir::typeOf(whole).elements().upperBound() - saved >= std::max(2 * saved, kMinFreedElements);
}

void Lowering::lowerView(Operation* op) {
  const Ref input = refOf(op->getOperand(0));
  const Value result = op->getResult(0);
  if (auto transpose = llvm::dyn_cast<ir::TransposeOp>(op)) {
    bind(result, input.transpose(transpose.getPermutation()));
  } else if (auto slice = llvm::dyn_cast<ir::SliceOp>(op)) {
    bind(result, input.slice(slice.getDim(), slice.getStart(), ir::shapeOf(result)[slice.getDim()]));
  } else if (auto split = llvm::dyn_cast<ir::SplitOp>(op)) {
    const bool copies = savesLittleOf(split);
    for (auto [piece, ref] : llvm::zip(split.getPieces(), input.slices(split.getDim(), split.getPieces()))) {
      if (!copies || !uses_.isSaved(piece)) {
        bind(piece, ref);
        continue;
      }
      bind(piece, allocateFor(piece, ref.dtype));
      copy(ref, refOf(piece));
    }
  } else {
    // A reshape; or states that lie side by side, which start where the first does.
    const llvm::ArrayRef<ir::Extent> shape = ir::shapeOf(result);
    bind(result, *copyUnless(input.reshape(shape).has_value(), input, input.dtype).reshape(shape));
  }
}

void Lowering::lowerOp(Operation* op) {
  enter(op);
  if (uses_.aliases(op)) return lowerView(op);
  Operation* next = op->getNextNode();
  Operation* last = llvm::isa<ir::EpilogueOp, ir::AddOntoOp>(next) ? next : op;
  llvm::TypeSwitch<Operation*>(op)
      .Case([&](ir::FusedOp fused) { lowerFused(fused); })
      .Case([&](ir::MultiTensorOp multiTensor) { lowerMultiTensor(multiTensor); })
      .Case([&](ir::ContractOp matmul) { lowerMatmul(matmul, last); })
      .Case([&](ir::Primitive primitive) { lowerCall(primitive, last); })
      .Case<ir::EpilogueOp, ir::AddOntoOp>([](auto) {})
      .Case([&](ir::CollectiveStartOp collective) { lowerCollective(collective); })
      .Case([&](ir::CollectiveDoneOp done) { writer_.addDone(starts_.at(done.getStart())); })
      .Case([&](ir::OutputOp output) { lowerOutput(output); })
      .Case([&](ir::ConcatOp concat) {
        const Destination& whole = targets_.at(op);
        for (auto [piece, ref] : llvm::zip(concat.getPieces(), whole.ref.slices(concat.getDim(), concat.getPieces()))) {
          deliver(piece, {ref, whole.accumulates});
        }
        bind(concat.getResult(), whole.ref);
      })
      .Case<ir::AccumulateOp, ir::CollectOp>([&](auto joined) {
        const Destination& part = targets_.at(op);
        deliver(joined.getInput(), part);
        bind(joined.getResult(), Ref::dense(part.ref.buffer, part.ref.dtype, joined.getType().getShape()));
      })
      .Case([&](ir::AssignOp assign) {
        const Ref& value = refOf(assign.getValue());
        if (value.sameAs(targets_.at(op).ref)) return;
        // Another assignment may overwrite the state that this one reads.
        assignments_.push_back({assign, copyUnless(!uses_.showsState(assign.getValue()), value, value.dtype)});
      })
      .Default([](Operation* other) {
        throw InternalError("no instruction does " + other->getName().getStringRef().str());
      });
}

}  // namespace plait::codegen
