// Turns one entry into launches on buffers.
//
// Views cost nothing: each value is a `Ref`. Before a fragment is lowered, *destinations* travel backwards from the ops
// that need their operand in a certain place (concat, assign, output, accumulate, collect) to the ops that make it. An
// op grants a destination if it can write there; otherwise the op that made the destination copies.
#pragma once

#include "codegen/lower/entry_writer.h"
#include "codegen/lower/uses.h"
#include "ir/primitive.h"

namespace plait::codegen {

class Lowering {
 public:
  Lowering(ir::EntryOp entry, const ir::Declarations& declarations, const States& states);
  /// Replaces the entry's body.
  void run() &&;

 private:
  using Value = mlir::Value;
  using Operation = mlir::Operation;

  struct Destination {
    Ref ref;
    bool accumulates = false;  ///< From the second micro-batch on, the value is added to what is there.
    Time after = kNever;       ///< The last read of what is there now.
  };
  /// What is known of a buffer's contents.
  struct Contents {
    Time lastRead = kNever;
    ir::Extent elements;
    bool shared = false;  ///< A destination has put a value here that others read too.
  };
  struct Assignment {
    ir::AssignOp op;
    Ref value;
  };

  // lowering.cpp: what all ops use.
  const Ref& refOf(Value value) const { return refs_.at(value); }
  void bind(Value value, Ref ref);
  Ref allocate(llvm::ArrayRef<ir::Extent> shape, plan::DType dtype, BufferKind kind = BufferKind::Scratch);
  /// Long rows are padded to suit vector accesses, if all readers allow that.
  std::optional<ir::Extent> pitchFor(Value value) const;
  /// How a value is stored where the choice is free. Under sequence parallelism positions come before samples, so that
  /// a shard's part is one range of memory.
  Ref layoutFor(Value value, int32_t buffer, plan::DType dtype) const;
  Ref allocateFor(Value value, plan::DType dtype);
  /// `ref`, or a dense copy of it if it is not `usable` or has another dtype.
  Ref copyUnless(bool usable, const Ref& ref, plan::DType dtype);
  Ref denseRef(Value value) { return copyUnless(refOf(value).isDense(), refOf(value), dtypeOf(value)); }
  void copy(const Ref& from, const Ref& to, bool accumulates = false);
  /// With the label and the flags of the op at hand.
  Instruction describe(Instruction instruction, llvm::StringRef what) const;
  void emit(Instruction instruction, llvm::StringRef what) { writer_.add(describe(std::move(instruction), what)); }
  void enter(Operation* op);
  void lowerOp(Operation* op);
  void lowerView(Operation* op);
  /// Whether the backward pass needs so little of a split tensor that a copy of that should let the rest go, as with
  /// the values of a packed projection whose queries and keys are rotated.
  bool savesLittleOf(ir::SplitOp op) const;

  // destinations.cpp: who writes where.
  void makeDestinations(mlir::Block& block);
  void makeDestination(Operation* op);
  void passDestinationOn(Operation* op, const Destination& destination);
  void offer(Value value, const Destination& destination);
  /// Null unless nothing needs what is there from the current op on.
  const Destination* destinationFor(Value value) const;
  /// Only a destination for dense memory of `dtype` that is simply written.
  Ref denseDestination(Value value, plan::DType dtype);
  /// Whether the current op may destroy an operand.
  bool mayOverwrite(Value value) const;
  void deliver(Value value, const Destination& destination);

  // kernels.cpp
  struct Operands;
  void lowerFused(ir::FusedOp op);
  void lowerMultiTensor(ir::MultiTensorOp op);
  /// For a result that is stored point by point, at the points of `peers`.
  Destination elementDestination(Value result, llvm::ArrayRef<Value> peers, Operands& operands);

  // calls.cpp: any primitive, as its schema says. `last` is the op itself, or one that is folded into it.
  void lowerCall(ir::Primitive op, Operation* last);
  Ref resultFor(const ir::CallOperand& result, plan::DType dtype);

  // matmul.cpp: a contraction first has its dimensions grouped into matrices.
  void lowerMatmul(ir::ContractOp op, Operation* last);
  static bool canWrite(Operation* maker, const Ref& ref);
  /// For a primitive that can add to its result: where it writes, and whether it adds.
  std::pair<Ref, Access> sumDestination(Operation* maker, Operation* last, llvm::function_ref<Ref()> fresh);

  // collectives.cpp
  void lowerCollective(ir::CollectiveStartOp op);

  // entry.cpp: what stands outside fragments, and what meets the host.
  void lowerTopLevel(Operation* op);
  void lowerInput(ir::InputOp op);
  void lowerTransfer(ir::TransferOp op);
  void lowerFragment(ir::FragmentOp op);
  void lowerOutput(ir::OutputOp op);
  void commitAssignments(int32_t group, Time now);

  ir::EntryOp entry_;
  const ir::Declarations& declarations_;
  const States& states_;
  Uses uses_;
  EntryWriter writer_;
  std::vector<Contents> contents_;  ///< By buffer.
  llvm::DenseMap<Value, Ref> refs_;
  llvm::DenseMap<Value, Destination> destinations_;
  llvm::DenseMap<Operation*, Destination> targets_;  ///< Of the ops that make destinations.
  /// What the host writes, by name or kind of control, type, piece, group, and whether each micro-batch has its own.
  llvm::DenseMap<std::tuple<mlir::Attribute, mlir::Type, mlir::Attribute, int32_t, int32_t>, Ref> hostCopies_;
  std::vector<Assignment> assignments_;        ///< Those that wait for the last reader of their state.
  llvm::DenseMap<Operation*, size_t> starts_;  ///< The position of each collective in its fragment.

  // The op at hand.
  int32_t firstOwnBuffer_ = 0;  ///< Of its fragment.
  Operation* op_ = nullptr;
  ir::PlacementAttr placement_;
  bool perMicrobatch_ = false;  ///< What it makes has an instance for each micro-batch.
  bool lastMicrobatchOnly_ = false;
};

}  // namespace plait::codegen
