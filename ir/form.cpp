// What each form of an entry allows. base.td describes the forms.
#include "ir/dialect.h"

namespace plait::ir {
namespace {

using mlir::LogicalResult;
using mlir::Operation;
using mlir::Value;

/// The forms in which an op may stand.
struct Lifespan {
  Form first = Form::Whole;
  Form last = Form::Fused;
};

Lifespan lifespanOf(Operation* op) {
  if (llvm::isa<MinimizeOp, CotangentOp>(op)) return {Form::Whole, Form::Placed};
  if (llvm::isa<SumSquaresOp, OrthogonalizeOp>(op)) return {Form::Placed, Form::Sharded};
  if (llvm::isa<ReshardOp>(op)) return {Form::Sharded, Form::Sharded};
  if (llvm::isa<RequireOp, LimitOp>(op)) return {Form::Whole, Form::Synchronized};
  if (!llvm::isa_and_present<PlaitDialect>(op->getDialect())) return {Form::Bufferized, Form::Synchronized};
  if (llvm::isa<CollectiveOp>(op)) return {Form::Local, Form::Fragmented};
  if (llvm::isa<TransferOp, AccumulateOp, CollectOp, ScaledMatmulOp, ScaledTransposeOp>(op)) return {Form::Local};
  if (llvm::isa<FragmentOp, CollectiveStartOp, CollectiveDoneOp>(op)) return {Form::Fragmented};
  if (llvm::isa<FusedOp, EpilogueOp, AddOntoOp>(op)) return {Form::Fused};
  if (llvm::isa<MapOp, ReduceOp>(op)) return {Form::Whole, Form::Scheduled};
  return {};
}

class FormVerifier {
 public:
  explicit FormVerifier(EntryOp entry) : entry_(entry), form_(entry.getForm()) {}

  LogicalResult run() {
    if (form_ >= Form::Placed && failed(readGroups())) return mlir::failure();
    if ((form_ >= Form::Scheduled) != entry_.getActions().has_value())
      return entry_.emitOpError("needs `actions` once it is scheduled, and not before");
    for (Operation& op : *entry_.getBody()) {
      // The plan dialect's ops check themselves.
      if (form_ >= Form::Bufferized && !llvm::isa_and_present<PlaitDialect>(op.getDialect())) continue;
      if (form_ >= Form::Fragmented && !isPreamble(&op) && !llvm::isa<FragmentOp, TransferOp>(op))
        return op.emitOpError("needs to stand in a fragment");
      if (failed(verify(&op))) return mlir::failure();
      if (auto fragment = llvm::dyn_cast<FragmentOp>(op))
        for (Operation& inner : fragment.getBody()->without_terminator())
          if (failed(verify(&inner))) return mlir::failure();
    }
    return mlir::success();
  }

 private:
  LogicalResult readGroups() {
    for (GroupOp group : entry_->getBlock()->getOps<GroupOp>()) meshes_.emplace_back(1, group.getMesh().getAxes());
    if (meshes_.empty()) return entry_.emitOpError("needs a `group` in its module once it is placed");
    const auto sameAxis = [](const MeshAxis& a, const MeshAxis& b) { return a.name == b.name && a.role == b.role; };
    for (const Mesh& mesh : meshes_)
      if (!llvm::equal(mesh.axes(), meshes_.front().axes(), sameAxis))
        return entry_.emitOpError("needs groups that have the same axes");
    return mlir::success();
  }

  LogicalResult verify(Operation* op) {
    const Lifespan lifespan = lifespanOf(op);
    if (form_ < lifespan.first || form_ > lifespan.last)
      return op->emitOpError("cannot stand in an entry that is ") << stringifyForm(form_);
    const PlacementAttr placement = findPlacement(op);
    if (!placement) return op->emitOpError("needs a placement");
    if (form_ >= Form::Placed && (placement.getGroup() < 0 || placement.getGroup() >= std::ssize(meshes_)))
      return op->emitOpError("needs a group that the module declares");
    if (auto start = llvm::dyn_cast<CollectiveStartOp>(op))
      return mlir::failure(failed(verifyOperands(op)) || failed(verifyAxes(op, start.getAxes())));
    for (Value result : op->getResults())
      for (const auto& [axis, axisSharding] : shardingOf(result).axes())
        if (failed(verifySharding(op, axis, axisSharding))) return mlir::failure();
    if (failed(verifyOperands(op))) return mlir::failure();
    if (auto collective = llvm::dyn_cast<CollectiveOp>(op)) return verifyAxes(op, collective.getAxes());
    if (auto transfer = llvm::dyn_cast<TransferOp>(op)) return verifyAxes(op, transfer.getPairedAxes());
    return mlir::success();
  }

  /// Only `reshard` and `transfer` cross between groups.
  LogicalResult verifyOperands(Operation* op) {
    if (form_ < Form::Sharded || llvm::isa<ReshardOp, TransferOp>(op)) return mlir::success();
    Operation* fragment = llvm::isa<FragmentOp>(op->getParentOp()) ? op->getParentOp() : nullptr;
    const int32_t group = placementOf(fragment ? fragment : op).getGroup();
    for (Value operand : op->getOperands()) {
      Operation* source = operand.getDefiningOp();
      if ((!fragment || source->getParentOp() != fragment) && findPlacement(source) &&
          placementOf(source).getGroup() != group)
        return op->emitOpError("needs operands of its own group");
    }
    return mlir::success();
  }

  LogicalResult verifySharding(Operation* op, llvm::StringRef name, const AxisSharding& axisSharding) {
    if (form_ != Form::Sharded) return op->emitOpError("has a sharding in an entry that is ") << stringifyForm(form_);
    const MeshAxis* axis = meshes_.front().find(name);
    if (!axis) return op->emitOpError("is sharded over '") << name << "', which is no axis of the mesh";
    if (axisSharding.isFlat() && axis->role != AxisRole::Data) return op->emitOpError("needs flat ranges on data axes");
    return mlir::success();
  }

  LogicalResult verifyAxes(Operation* op, mlir::ArrayAttr names) {
    llvm::ArrayRef<MeshAxis> rest = meshes_.front().deviceAxes();
    for (llvm::StringRef name : names.getAsValueRange<mlir::StringAttr>()) {
      rest = rest.drop_until([&](const MeshAxis& axis) { return axis.name == name; });
      if (rest.empty()) return op->emitOpError("needs device axes of the mesh, in its order");
      rest = rest.drop_front();
    }
    return mlir::success();
  }

  EntryOp entry_;
  Form form_;
  std::vector<Mesh> meshes_;
};

}  // namespace

LogicalResult EntryOp::verifyRegions() { return FormVerifier(*this).run(); }

}  // namespace plait::ir
