#include "codegen/lower/program.h"

#include <bit>

#include "codegen/to_plan.h"
#include "plait/error.h"

namespace plait::codegen {
namespace {

using mlir::Value;
using plan::Opcode;
using plan::ValueKind;

/// Larger integers, such as the key of a dropout layer, are parameters, so that layers can share a program.
constexpr int64_t kLargestLiteral = 1 << 20;

}  // namespace

int32_t ProgramBuilder::add(const plan::Node& node) {
  const auto [found, added] = nodes_.try_emplace(node, static_cast<int32_t>(program_.nodes.size()));
  if (added) program_.nodes.push_back(node);
  return found->second;
}

int32_t ProgramBuilder::addOperand(const Ref& ref) {
  Ref& operand = operands_.emplace_back(ref);
  operand.strides.assign(domain_.size(), 0);
  for (auto [own, extent, stride] :
       llvm::zip(llvm::reverse(operand.strides), llvm::reverse(ref.shape), llvm::reverse(ref.strides)))
    if (extent != 1) own = stride;
  return static_cast<int32_t>(operands_.size()) - 1;
}

int32_t ProgramBuilder::load(const Ref& ref) {
  return add({.opcode = Opcode::Load, .kind = plan::kindOf(ref.dtype), .immediate = addOperand(ref)});
}

void ProgramBuilder::store(int32_t node, const Ref& ref, plan::Store::Mode mode, bool accumulate) {
  program_.stores.push_back({mode, node, addOperand(ref), accumulate});
}

int32_t ProgramBuilder::integer(const ir::Extent& value) {
  if (const std::optional<int64_t> known = value.asConstant(); known && std::abs(*known) <= kLargestLiteral)
    return add({.opcode = Opcode::Constant, .kind = ValueKind::Int, .immediate = *known});
  if (!llvm::is_contained(parameters_, value)) parameters_.push_back(value);
  return add({.opcode = Opcode::Parameter,
              .kind = ValueKind::Int,
              .immediate = llvm::find(parameters_, value) - parameters_.begin()});
}

int32_t ProgramBuilder::lookUp(const Ref& table, int32_t row, std::optional<uint32_t> axis) {
  Ref first = Ref::dense(table.buffer, table.dtype, ir::Shape(domain_.size(), 1));
  first.offset = table.offset;
  if (axis) {
    first.shape[*axis] = table.shape[1];
    first.strides[*axis] = table.strides[1];
  }
  const int32_t below = add({Opcode::Less, ValueKind::Int, row, integer(table.shape[0])});
  const int32_t above = add({Opcode::Less, ValueKind::Int, integer(-1), row});
  const int32_t offset = add({Opcode::Mul, ValueKind::Int, row, integer(table.strides[0])});
  const int32_t inside = add({Opcode::Min, ValueKind::Int, below, above});
  return add({Opcode::LoadAt, plan::kindOf(table.dtype), offset, inside, -1, addOperand(first)});
}

bool ProgramBuilder::isRowReduction(ir::ReduceOp op) const {
  return op.getDims().size() == 1 && op.getDims().front() == columnAxis_;
}

llvm::SmallVector<int32_t> ProgramBuilder::addBody(mlir::Block& body, llvm::ArrayRef<Ref> arguments) {
  llvm::DenseMap<Value, int32_t> values;
  for (auto [argument, ref] : llvm::zip(body.getArguments(), arguments)) {
    const auto isTable = [](mlir::OpOperand& use) {
      return llvm::isa<ir::LookupOp>(use.getOwner()) && use.getOperandNumber() == 0;
    };
    if (llvm::none_of(argument.getUses(), isTable)) values[argument] = load(ref);
  }
  for (mlir::Operation& op : body.without_terminator()) {
    const ValueKind kind = plan::kindOf(dtypeOf(op.getResult(0)));
    const auto operand = [&](unsigned index) {
      return index < op.getNumOperands() ? values.at(op.getOperand(index)) : -1;
    };
    const int32_t node =
        llvm::TypeSwitch<mlir::Operation*, int32_t>(&op)
            .Case([&](ir::ConstantOp constant) {
              const auto bits = std::bit_cast<uint32_t>(static_cast<float>(constant.getValue().convertToDouble()));
              return add({.opcode = Opcode::Constant, .immediate = bits});
            })
            .Case([&](ir::ExtentOp extent) { return integer(extent.getValue()); })
            .Case([&](ir::IndexOp index) {
              return add({.opcode = Opcode::Index, .kind = kind, .immediate = index.getDim()});
            })
            .Case([&](ir::BroadcastOp) { return operand(0); })
            .Case([&](ir::MapOp map) {
              return map.getFn() == ir::Fn::Copy ? operand(0)
                                                 : add({toPlan(map.getFn()), kind, operand(0), operand(1), operand(2)});
            })
            .Case([&](ir::LookupOp lookup) {
              const unsigned table = llvm::cast<mlir::BlockArgument>(lookup.getTable()).getArgNumber();
              return lookUp(arguments[table], operand(1), lookup.getAxis());
            })
            .Case([&](ir::ReduceOp reduce) {
              const Opcode opcode = reduce.getReduction() == ir::Reduction::Sum ? Opcode::RowSum : Opcode::RowMax;
              return isRowReduction(reduce) ? add({opcode, kind, operand(0)}) : operand(0);
            })
            .Default([](mlir::Operation* other) -> int32_t {
              throw InternalError("a kernel cannot hold " + other->getName().getStringRef().str());
            });
    values[op.getResult(0)] = node;
  }
  return llvm::map_to_vector(body.back().getOperands(), [&](Value value) { return values.at(value); });
}

plan::Store::Mode ProgramBuilder::modeOf(Value yielded) const {
  using Mode = plan::Store::Mode;
  auto sum = yielded.getDefiningOp<ir::ReduceOp>();
  if (!sum || isRowReduction(sum)) return ir::shapeOf(yielded) == llvm::ArrayRef(domain_) ? Mode::Element : Mode::Row;
  if (ir::shapeOf(sum.getInput()) != llvm::ArrayRef(domain_)) return Mode::RowTotal;
  return sum.getDims().size() == domain_.size() ? Mode::TotalSum : Mode::ColumnSum;
}

void ProgramBuilder::limitRows(const ir::Extent& idle) {
  program_.rowLimit = static_cast<int32_t>(operands_.size()) - 1;
  parameters_.push_back(idle);
}

bool ProgramBuilder::continuesInto(int32_t outer, int32_t inner) const {
  if (outer == 0 && program_.rowLimit >= 0) return false;
  const auto isIndexed = [&](int32_t axis) {
    return nodes_.contains({.opcode = Opcode::Index, .kind = ValueKind::Int, .immediate = axis});
  };
  return inner != columnAxis_ && !isIndexed(outer) && !isIndexed(inner) && llvm::all_of(operands_, [&](const Ref& ref) {
           return ref.strides[outer] == ref.strides[inner] * domain_[inner];
         });
}

Instruction ProgramBuilder::finish(mlir::MLIRContext* context) && {
  llvm::SmallVector<int32_t> order;
  for (int32_t axis = 0; axis < std::ssize(domain_); ++axis)
    if (axis != columnAxis_ && domain_[axis] != 1) order.push_back(axis);
  if (columnAxis_) order.push_back(*columnAxis_);
  // Each new axis has the strides of the innermost one that it covers.
  llvm::SmallVector<int32_t> kept;
  ir::Shape shape;
  for (const int32_t axis : order) {
    if (!kept.empty() && continuesInto(kept.back(), axis)) {
      kept.back() = axis;
      shape.back() = shape.back() * domain_[axis];
    } else {
      kept.push_back(axis);
      shape.push_back(domain_[axis]);
    }
  }
  if (shape.empty()) shape.emplace_back(1);
  program_.rank = std::ssize(shape);
  for (plan::Node& node : program_.nodes)
    if (node.opcode == Opcode::Index) node.immediate = llvm::find(kept, node.immediate) - kept.begin();

  Instruction kernel;
  for (const Ref& ref : operands_) {
    Ref view{ref.buffer, ref.dtype, ref.offset, shape, ir::Shape(shape.size(), 0)};
    plan::ProgramOperand& operand = program_.operands.emplace_back(plan::ProgramOperand{ref.dtype});
    for (auto [index, axis] : llvm::enumerate(kept)) {
      view.strides[index] = ref.strides[axis];
      if (ref.strides[axis] != 0) operand.axes |= 1U << index;
    }
    kernel.operands.push_back({std::move(view)});
  }
  for (const plan::Store& store : program_.stores)
    kernel.operands[store.operand].access = store.accumulate ? Access::Accumulate : Access::Write;
  const auto toAttribute = [&](const ir::Extent& parameter) { return ir::ExtentAttr::get(context, parameter); };
  kernel.work =
      KernelAttr::get(context, ProgramAttr::get(context, program_), llvm::map_to_vector(parameters_, toAttribute));
  return kernel;
}

}  // namespace plait::codegen
