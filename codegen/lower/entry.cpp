// An entry's top level, and what it exchanges with the host.
#include "codegen/lower/lowering.h"
#include "plait/error.h"

namespace plait::codegen {
namespace {

ir::EntryOp scheduled(ir::EntryOp entry) {
  if (!entry.getActions()) throw InternalError("an entry has no schedule");
  return entry;
}

/// `piece`, or all of a tensor.
ir::Piece pieceOr(ir::PieceAttr piece, llvm::ArrayRef<ir::Extent> shape) {
  return piece ? piece.getValue() : ir::pieceOf(shape, {}, {});
}

}  // namespace

Lowering::Lowering(ir::EntryOp entry, ir::StrategyOp strategy, const States& states, Tables& tables)
    : entry_(entry),
      states_(states),
      tables_(tables),
      sequenceParallel_(strategy.getSequenceParallel()),
      uses_(scheduled(entry), states),
      draft_{.buffers = states.buffers},
      contents_(states.buffers.size()) {}

Draft Lowering::run() && {
  plan::Entry& entry = draft_.entry;
  entry.name = entry_.getName();
  entry.trains = entry_.getLearningRate().has_value();
  entry.learningRate = ir::numberOr(entry_.getLearningRateAttr(), 0);
  declareInputs();
  for (Operation& op : *entry_.getBody()) lowerTopLevel(&op);
  const llvm::ArrayRef<int32_t> actions = *entry_.getActions();
  for (size_t index = 0; index < actions.size(); index += 2)
    entry.actions.emplace_back(units_[actions[index]]).chunk = actions[index + 1];
  // States that were still being read when their new values were ready.
  while (!assignments_.empty()) {
    enter(assignments_.front().op);
    beginFragment("commit", site_.withPhase(ir::Phase::Update).withRepeated(false));
    commitAssignments(kForever);
    entry.actions.push_back(units_.back());
  }
  return std::move(draft_);
}

void Lowering::declareInputs() {
  const auto isNeeded = [&](ir::DeclareInputOp input) {
    return !entry_.getInputs() || llvm::is_contained(*entry_.getInputs(), input.getNameAttr());
  };
  for (ir::DeclareInputOp op : entry_->getBlock()->getOps<ir::DeclareInputOp>()) {
    if (!isNeeded(op)) continue;
    draft_.entry.inputs.push_back({op.getName().str(), toPlan(op.getType().getDtype()),
                                   tables_.extents(op.getType().getShape()),
                                   op.getFill() ? std::optional(op.getFill()->convertToDouble()) : std::nullopt});
  }
}

plan::Input& Lowering::inputNamed(llvm::StringRef name) {
  const auto input = std::ranges::find(draft_.entry.inputs, name, &plan::Input::name);
  if (input == draft_.entry.inputs.end()) throw InternalError("an entry reads an input that it does not list");
  return *input;
}

void Lowering::lowerTopLevel(Operation* op) {
  enter(op);
  plan::Entry& entry = draft_.entry;
  llvm::TypeSwitch<Operation*>(op)
      .Case([&](ir::FragmentOp fragment) { lowerFragment(fragment); })
      .Case([&](ir::TransferOp transfer) { lowerTransfer(transfer); })
      .Case([&](ir::InputOp input) { lowerInput(input); })
      .Case([&](ir::StateOp state) {
        bind(state.getResult(), *states_.refs.at(copyNameOf(state)).reshape(state.getType().getShape()));
      })
      .Case([&](ir::ControlOp control) {
        perChunk_ = false;
        const auto [copy, added] = hostCopies_.try_emplace({control.getKindAttr(), {}, {}, site_.getGroup(), 0});
        if (added) {
          copy->second = allocate({}, dtypeOf(control.getResult()), Buffer::Kind::Input);
          entry.controls.push_back({toPlan(control.getKind()), tables_.address(copy->second)});
        }
        bind(control.getResult(), copy->second);
      })
      .Case([&](ir::RequireOp require) {
        entry.requirements.push_back(
            {tables_.extent(require.getLhs()), tables_.extent(require.getRhs()), require.getMessage().str()});
      })
      .Case([&](ir::LimitOp limit) {
        inputNamed(limit.getInput())
            .limits.push_back({static_cast<int64_t>(limit.getLimit()), limit.getIgnored(), site_.getLayer().str()});
      })
      .Default([](Operation* other) {
        throw InternalError(other->getName().getStringRef().str() + " stands outside a fragment");
      });
}

void Lowering::lowerInput(ir::InputOp op) {
  const auto [copy, added] =
      hostCopies_.try_emplace({op.getNameAttr(), op.getType(), op.getPieceAttr(), site_.getGroup(), perChunk_});
  if (added) {
    const llvm::ArrayRef<ir::Extent> shape = op.getType().getShape();
    copy->second = allocate(shape, dtypeOf(op.getResult()), Buffer::Kind::Input);
    inputNamed(op.getName()).copies.push_back(tables_.piece(copy->second, pieceOr(op.getPieceAttr(), shape)));
  }
  bind(op.getResult(), copy->second);
}

void Lowering::lowerTransfer(ir::TransferOp op) {
  const Ref source = refOf(op.getInput());
  const Ref destination = allocate(op.getType().getShape(), source.dtype);
  bind(op.getResult(), destination);
  units_.push_back({plan::Action::Kind::Transfer, static_cast<int32_t>(draft_.entry.transfers.size())});
  draft_.entry.transfers.push_back(
      {{tables_.address(source), tables_.range({op.getSourceStart(), source.elements()})},
       {tables_.address(destination), tables_.range({op.getDestinationStart(), destination.elements()})},
       op.getPairReplicas(),
       op.getPairShards(),
       op.getLabel().str()});
}

void Lowering::beginFragment(llvm::StringRef name, ir::SiteAttr site) {
  units_.push_back({plan::Action::Kind::Fragment, static_cast<int32_t>(draft_.entry.fragments.size())});
  draft_.entry.fragments.push_back({name.str(), site.getGroup(), plan::Fragment::bitOf(toPlan(site.getPhase()))});
  draft_.repeated.push_back(site.getRepeated());
}

void Lowering::lowerFragment(ir::FragmentOp op) {
  mlir::Block& body = *op.getBody();
  beginFragment(op.getName(), ir::siteOf(op));
  for (const int32_t phase : op.getPhases().value_or(llvm::ArrayRef<int32_t>())) {
    draft_.entry.fragments.back().phases |= plan::Fragment::bitOf(toPlan(static_cast<ir::Phase>(phase)));
  }
  firstOwnBuffer_ = std::ssize(draft_.buffers);
  makeWishes(body);
  for (Operation& inner : body.without_terminator()) lowerOp(&inner);
  enter(&body.back());
  for (auto [result, value] : llvm::zip(op.getResults(), body.back().getOperands())) {
    const bool sent = llvm::any_of(result.getUsers(), llvm::IsaPred<ir::TransferOp>);
    bind(result, sent ? denseRef(value) : refOf(value));
  }
  if (!ir::siteOf(op).getRepeated()) commitAssignments(uses_.timeOf(op_));
  wishes_.clear();
  targets_.clear();
}

void Lowering::commitAssignments(Time now) {
  const int32_t group = draft_.entry.fragments.back().group;
  std::erase_if(assignments_, [&](Assignment& assignment) {
    const CopyName name = copyNameOf(assignment.op);
    const Ref& state = states_.refs.at(name);
    if (draft_.buffers[state.buffer].group != group || uses_.lastRead(name) > now || uses_.timeOf(assignment.op) > now)
      return false;
    enter(assignment.op);
    copy(assignment.value, *state.reshape(assignment.value.shape));
    return true;
  });
}

void Lowering::lowerOutput(ir::OutputOp op) {
  const llvm::ArrayRef<ir::Extent> shape = op.getWhole() ? op.getWhole()->getShape() : ir::shapeOf(op.getValue());
  const ir::Piece piece = pieceOr(op.getPieceAttr(), shape);
  if (op.getRole() == ir::OutputRole::Gradient) {
    const Ref ref = denseRef(op.getValue());
    draft_.buffers[ref.buffer].kept = true;
    draft_.entry.gradients.push_back({op.getName().str(), tables_.piece(ref, piece)});
    return;
  }
  const Wish& target = targets_.at(op);
  deliver(op.getValue(), target);
  draft_.entry.outputs.push_back(
      {toPlan(op.getRole()), op.getName().str(), tables_.extents(shape), tables_.piece(target.ref, piece)});
}

}  // namespace plait::codegen
