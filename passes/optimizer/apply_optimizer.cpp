// The end of a training step. One scalar, the gradient norm or NaN, is worked out in the loss's group and sent to all
// others, so that every device clips alike and none skips alone.
#include <limits>
#include <map>

#include "ir/declarations.h"
#include "passes/optimizer/update_rules.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using namespace ir;
using mlir::Value;
using Values = llvm::SmallVector<Value>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// What one group has to update.
struct Duties {
  SiteAttr site;
  std::vector<OutputOp> gradients;
  std::vector<AssignOp> buffers;
};

class Stepper {
 public:
  Stepper(const Declarations& declarations, EntryOp entry, MinimizeOp settings)
      : declarations_(declarations), entry_(entry), settings_(settings), b_(settings) {
    b_.setInsertionPointToEnd(entry.getBody());
    if (settings.getUndecayed()) undecayed_.insert_range(*settings.getUndecayed());
    for (OutputOp output : entry.getOps<OutputOp>()) {
      if (output.getRole() == OutputRole::Gradient) dutiesAt(output).gradients.push_back(output);
      if (output.getRole() == OutputRole::Fault) faults_.push_back(output.getValue());
      if (output.getRole() == OutputRole::Loss) loss_ = output;
    }
    for (AssignOp buffer : entry.getOps<AssignOp>()) dutiesAt(buffer).buffers.push_back(buffer);
    root_ = dutiesAt(loss_).site;
  }

  void run() {
    const Value health = buildHealth();
    const std::string counter = (entry_.getName() + "/updates").str();
    declare(counter, root_.getLayer(), b_.tensor({}, DType::I64));
    for (auto& [group, duties] : duties_) {
      b_.site = duties.site;
      const Value norm = bring(health, {});
      const Value healthy = b_.less(norm, kInfinity);
      const Value before = b_.state(counter, b_.tensor({}, DType::I64));
      const Value number = b_.cast(b_.add(before, 1), DType::F32);
      const Value learningRate = buildLearningRate(b_, settings_, number);
      if (duties.site == root_) {
        b_.output(learningRate, "lr", OutputRole::LearningRate);
        b_.output(b_.sub(1, healthy), "skipped", OutputRole::Skipped);
      }
      Values scalars = {healthy, clipScale(norm)};
      llvm::append_range(scalars, buildCoefficients(b_, settings_, number, learningRate));
      const Value after = b_.add(before, healthy);
      for (const bool decays : {true, false}) update(duties, decays, scalars);
      for (AssignOp buffer : duties.buffers) guard(buffer, healthy);
      b_.assign(counter, after);
    }
    settings_.erase();
  }

 private:
  Duties& dutiesAt(mlir::Operation* op) {
    const SiteAttr site = siteOf(op);
    return duties_.try_emplace(site.getGroup(), Duties{site.withPhase(Phase::Update)}).first->second;
  }

  /// `value` in the current group and in `layout`.
  Value bring(Value value, const Layout& layout) {
    if (siteOf(value).getGroup() == b_.site.getGroup() && layoutOf(value) == layout) return value;
    return b_.make<ReshardOp>(typeOf(value).withLayout(layout), value);
  }

  void declare(llvm::StringRef name, mlir::StringAttr owner, TensorType type) {
    mlir::OpBuilder builder(entry_);
    DeclareStateOp::create(builder, settings_.getLoc(), name, owner, mlir::TypeAttr::get(type), StateRole::Optimizer,
                           InitKind::Constant, nullptr, nullptr, nullptr, nullptr, nullptr);
  }

  SweepOp sweep(mlir::TypeRange results, Values tensors, size_t parts, mlir::ValueRange scalars, bool sums,
                llvm::function_ref<Values(mlir::ValueRange, mlir::ValueRange)> body) {
    const size_t width = tensors.size() / parts;
    Values arguments(tensors.begin(), tensors.begin() + width);
    llvm::append_range(arguments, scalars);
    llvm::append_range(tensors, scalars);
    auto op = b_.make<SweepOp>(results, tensors, parts, scalars.size(), sums);
    const mlir::OpBuilder::InsertionGuard outside(b_);
    mlir::Block* block = b_.createBlock(&op.getRegion());
    for (Value argument : arguments) block->addArgument(b_.tensor({}, typeOf(argument).getDtype()), b_.location);
    b_.make<YieldOp>(body(block->getArguments().take_front(width), block->getArguments().drop_front(width)));
    return op;
  }

  /// The sum of squares of a group's gradients. What several members hold is counted once.
  Value buildSquares(const Duties& duties) {
    std::map<std::pair<bool, bool>, Values> classes;
    for (OutputOp output : duties.gradients) {
      const Layout& layout = layoutOf(output.getValue());
      classes[{!layout[Axis::Replica].isReplicated(), !layout[Axis::Shard].isReplicated()}].push_back(
          output.getValue());
    }
    Values sums;
    Layout widest;
    for (auto& [split, gradients] : classes) {
      Layout layout;
      if (split.first) widest[Axis::Replica] = layout[Axis::Replica] = {Placement::Kind::Sum};
      if (split.second) widest[Axis::Shard] = layout[Axis::Shard] = {Placement::Kind::Sum};
      auto square = [&](mlir::ValueRange x, mlir::ValueRange) { return Values{b_.mul(x[0], x[0])}; };
      sums.push_back(
          sweep(b_.tensor({}).withLayout(layout), gradients, gradients.size(), {}, true, square).getResult(0));
    }
    Value total = bring(sums[0], widest);
    for (Value sum : llvm::drop_begin(sums))
      total = b_.make<MapOp>(total.getType(), Fn::Add, Values{total, bring(sum, widest)});
    return bring(total, {});
  }

  /// The gradient norm, or NaN if the step has failed in another way.
  Value buildHealth() {
    Values squares;
    for (auto& [group, duties] : duties_) {
      b_.site = duties.site;
      if (!duties.gradients.empty()) squares.push_back(buildSquares(duties));
    }
    b_.site = root_;
    Value total = squares.empty() ? b_.constant(0) : bring(squares[0], {});
    for (size_t index = 1; index < squares.size(); ++index) total = b_.add(total, bring(squares[index], {}));
    const Value norm = b_.map(Fn::Sqrt, {total});
    b_.output(norm, "grad_norm", OutputRole::GradNorm);
    const Value loss = b_.reshape(loss_.getValue(), {});
    Value sound = b_.less(b_.map(Fn::Max, {loss, b_.map(Fn::Neg, {loss})}), kInfinity);
    for (Value fault : faults_) sound = b_.mul(sound, b_.equal(bring(fault, {}), 0));
    return b_.select(sound, norm, std::numeric_limits<double>::quiet_NaN());
  }

  Value clipScale(Value norm) {
    if (!settings_.getClipNorm()) return b_.constant(1);
    return b_.map(Fn::Min, {b_.div(numberOr(settings_.getClipNormAttr(), 0), b_.add(norm, 1e-6)), 1});
  }

  /// Updates those of a group's parameters that have weight decay, or those that have none.
  void update(const Duties& duties, bool decays, const Values& scalars) {
    const bool anyDecay = numberOr(settings_.getWeightDecayAttr(), 0) != 0;
    Values tensors;
    std::vector<std::pair<std::string, TensorType>> targets;
    llvm::SmallVector<mlir::Type> types;
    size_t parts = 0;
    bool working = false;
    for (OutputOp output : duties.gradients) {
      if (decays != (anyDecay && !undecayed_.contains(output.getNameAttr()))) continue;
      DeclareStateOp state = declarations_.stateByName.lookup(output.getNameAttr());
      const TensorType type = typeOf(output.getValue());
      const auto master = state.getType();
      tensors.append({output.getValue(), bring(b_.state(state.getName(), master), type.getLayout())});
      targets.emplace_back(state.getName(), master);
      for (llvm::StringRef moment : momentNames(settings_)) {
        targets.emplace_back((entry_.getName() + "/" + moment + "/" + state.getName()).str(), type);
        declare(targets.back().first, state.getOwnerAttr(), type);
        tensors.push_back(b_.state(targets.back().first, type));
      }
      working = state.getWorking().has_value();
      if (working) targets.emplace_back(state.getName(), llvm::cast<TensorType>(*state.getWorking()));
      while (types.size() < targets.size()) types.push_back(type.withDtype(targets[types.size()].second.getDtype()));
      ++parts;
    }
    if (parts == 0) return;
    SweepOp op = sweep(types, tensors, parts, scalars, false, [&](mlir::ValueRange x, mlir::ValueRange shared) {
      Values fresh = buildUpdate(b_, settings_, decays, b_.mul(x[0], shared[1]), x.drop_front(), shared.drop_front(2));
      for (auto [value, old] : llvm::zip(fresh, x.drop_front())) value = b_.select(shared[0], value, old);
      if (working) fresh.push_back(b_.cast(fresh[0], DType::BF16));
      return fresh;
    });
    for (auto [target, value] : llvm::zip(targets, op.getResults()))
      b_.assign(target.first, bring(value, target.second.getLayout()));
  }

  void guard(AssignOp buffer, Value healthy) {
    const TensorType type = typeOf(buffer.getValue());
    const Values operands = {healthy, buffer.getValue(), b_.state(buffer.getName(), type)};
    b_.assign(buffer.getName(), b_.make<MapOp>(type, Fn::Select, operands));
    buffer.erase();
  }

  const Declarations& declarations_;
  EntryOp entry_;
  MinimizeOp settings_;
  Builder b_;
  llvm::DenseSet<mlir::Attribute> undecayed_;
  std::map<int32_t, Duties> duties_;
  OutputOp loss_;
  Values faults_;
  SiteAttr root_;
};

}  // namespace

void applyOptimizer(mlir::ModuleOp module) {
  const Declarations declarations(module);
  for (EntryOp entry : declarations.entries) {
    auto goals = entry.getOps<MinimizeOp>();
    if (!goals.empty()) Stepper(declarations, entry, *goals.begin()).run();
  }
}

}  // namespace plait::passes
