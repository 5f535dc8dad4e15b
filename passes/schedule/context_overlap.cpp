#include "passes/schedule/context_overlap.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;

namespace {

/// Ops move past at most this many that cost arithmetic, since their tensors stay alive for longer.
constexpr int kReach = 6;

using OpSet = llvm::DenseSet<Operation*>;

bool isContextCollective(Operation* op, const Mesh& mesh) {
  auto collective = llvm::dyn_cast<CollectiveOp>(op);
  return collective && collective.getCargo() == Cargo::Activation &&
         (collective.getKind() == CollectiveKind::AllGather || collective.getKind() == CollectiveKind::ReduceScatter) &&
         llvm::all_of(collective.getAxes().getAsValueRange<mlir::StringAttr>(),
                      [&](llvm::StringRef axis) { return mesh.find(axis)->context; });
}

/// The collectives in runs that no arithmetic interrupts, such as those of one layer's keys and values.
std::vector<std::vector<Operation*>> findRuns(mlir::Block& body, const Mesh& mesh) {
  std::vector<std::vector<Operation*>> runs;
  bool interrupted = true;
  for (Operation& op : body) {
    interrupted |= llvm::isa<Arithmetic>(op);
    if (!isContextCollective(&op, mesh)) continue;
    if (std::exchange(interrupted, false)) runs.emplace_back();
    runs.back().push_back(&op);
  }
  return runs;
}

/// Moves the run's users behind later arithmetic that is none of them. False if there is no such arithmetic.
bool delayUsers(llvm::ArrayRef<Operation*> run) {
  OpSet waiting(run.begin(), run.end());
  std::vector<Operation*> users;
  int passed = 0;
  for (Operation* op = run.front(); op->getNextNode() && passed <= kReach; op = op->getNextNode()) {
    if (llvm::any_of(op->getOperands(), [&](mlir::Value x) { return waiting.contains(x.getDefiningOp()); })) {
      waiting.insert(op);
      users.push_back(op);
      passed += llvm::isa<Arithmetic>(op);
    } else if (llvm::isa<Arithmetic>(op)) {
      for (Operation* user : llvm::reverse(users)) user->moveAfter(op);
      return true;
    }
  }
  return false;
}

/// Moves the run, and what it is made from, before earlier arithmetic that it does not need.
void startEarlier(llvm::ArrayRef<Operation*> run) {
  OpSet needed(run.begin(), run.end());
  std::vector<Operation*> sources;
  int passed = 0;
  for (Operation* op = run.back(); op && passed <= kReach; op = op->getPrevNode()) {
    if (needed.contains(op)) {
      for (const mlir::Value operand : op->getOperands()) needed.insert(operand.getDefiningOp());
      sources.push_back(op);
      passed += llvm::isa<Arithmetic>(op);
    } else if (llvm::isa<Arithmetic>(op)) {
      for (Operation* source : llvm::reverse(sources)) source->moveBefore(op);
      return;
    }
  }
}

}  // namespace

void overlapContextCollectives(mlir::Block& body, const Mesh& mesh) {
  for (const std::vector<Operation*>& run : findRuns(body, mesh))
    if (!delayUsers(run)) startEarlier(run);
}

}  // namespace plait::passes
