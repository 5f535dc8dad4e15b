// Builds a kernel's program from the body of a `fused` or `multi_tensor` op.
#pragma once

#include <map>

#include "codegen/lower/entry_writer.h"

namespace plait::codegen {

class ProgramBuilder {
 public:
  /// Without a `columnAxis` the program makes no difference between rows and columns.
  explicit ProgramBuilder(ir::Shape domain, std::optional<int32_t> columnAxis = {})
      : domain_(std::move(domain)), columnAxis_(columnAxis) {}

  /// `ref` broadcasts to the iteration domain. Returns the node.
  int32_t load(const Ref& ref);
  void store(int32_t node, const Ref& ref, plan::Store::Mode mode, bool accumulate);

  /// Adds the ops of a body whose arguments lie at `arguments`, and returns the node of each value that it yields.
  /// For a sum that is stored as one, that is the node of its terms.
  llvm::SmallVector<int32_t> addBody(mlir::Block& body, llvm::ArrayRef<Ref> arguments);
  plan::Store::Mode modeOf(mlir::Value yielded) const;

  /// Ends axis 0 at the number that the last operand so far holds, which should save `idle` rows. Call it after
  /// `addBody`.
  void limitRows(const ir::Extent& idle);

  /// With the column axis last, and as few axes as the operands' strides allow.
  Instruction finish(mlir::MLIRContext* context) &&;

 private:
  int32_t add(const plan::Node& node);
  int32_t addOperand(const Ref& ref);
  int32_t integer(const ir::Extent& value);
  int32_t lookUp(const Ref& table, int32_t row, std::optional<uint32_t> axis);
  bool isRowReduction(ir::ReduceOp op) const;
  bool continuesInto(int32_t outer, int32_t inner) const;

  ir::Shape domain_;
  std::optional<int32_t> columnAxis_;
  plan::Program program_;
  std::map<plan::Node, int32_t> nodes_;
  std::vector<Ref> operands_;  ///< With a stride for each axis of the iteration domain.
  ir::Shape parameters_;
};

}  // namespace plait::codegen
