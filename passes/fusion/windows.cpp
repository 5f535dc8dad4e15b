// Decides between which two heavy ops each other op runs. What must be stored is made as early as it can be, while its
// operands are fresh and so that they can be freed; what only feeds other fusible ops follows them.
#include "passes/fusion/graph.h"
#include "passes/op_kinds.h"

namespace plait::passes::fusion {
namespace {

/// An op waits for its readers past no more heavy ops than this, since its operands stay alive meanwhile.
constexpr int32_t kLongestWait = 4;

struct Freedom {
  int32_t original = 0;
  int32_t earliest = 0;
  int32_t latest = std::numeric_limits<int32_t>::max();
  /// It continues work of this fragment and pass. Any other op reads only what has long been there, such as the saved
  /// tensors of the forward pass, and gains nothing from being early.
  bool anchored = false;
  bool stored = false;
};

/// Its readers stand behind work that can run beside it: a weight's gradient, or the next bucket's layers.
bool isOverlapped(const Node& node) {
  auto collective = llvm::dyn_cast<ir::CollectiveStartOp>(node.op);
  return collective && (collective.getCargo() != ir::Cargo::Activation || !isForward(node.op));
}

/// Scalar arithmetic, and what hands its results over.
bool isScalarWork(const Node& node) {
  if (llvm::isa<ir::OutputOp, ir::AssignOp>(node.op)) return isScalar(node.op->getOperand(0));
  return node.kind == Node::Kind::Map && node.domain.empty();
}

int32_t preferredWindow(const Node& node, const Freedom& freedom, int32_t scalarWindow) {
  // A collective may start earlier, but the work that it was to overlap stays before its end.
  if (node.kind == Node::Kind::Heavy || llvm::isa<ir::CollectiveDoneOp>(node.op)) return freedom.original;
  if (node.kind == Node::Kind::View) return freedom.latest;
  if (isScalarWork(node)) return std::max(freedom.earliest, scalarWindow);
  if (node.fusible() && !node.terminal() && !freedom.stored)
    return freedom.latest <= freedom.earliest + kLongestWait ? freedom.latest : freedom.original;
  // A count of labels and its all-reduce go to the start, where they hold nothing up.
  const bool small = node.op->getNumResults() > 0 && llvm::all_of(node.op->getResults(), isScalar);
  return freedom.anchored || small ? freedom.earliest : freedom.original;
}

}  // namespace

void assignWindows(Graph& graph) {
  std::vector<Freedom> freedoms(graph.nodes.size());
  int32_t heavyNodes = 0;
  int32_t scalarWindow = 0;  // Scalar work gathers here, to be one kernel.
  for (auto [node, freedom] : llvm::zip(graph.nodes, freedoms)) {
    freedom.original = heavyNodes;
    for (const Edge& edge : node.edges) {
      if (edge.from < 0) continue;
      Freedom& source = freedoms[edge.from];
      source.stored |= edge.stored;
      freedom.earliest = std::max(freedom.earliest, source.earliest);
      const Node& maker = graph.nodes[edge.from];
      const bool passesHeavyOp = llvm::isa<ir::CollectiveDoneOp>(node.op) && source.original < freedom.original;
      freedom.anchored |= source.anchored && !isScalar(edge.value) && !isOverlapped(maker) && !passesHeavyOp &&
                          isForward(maker.op) == isForward(node.op);
    }
    if (node.kind == Node::Kind::Heavy) {
      freedom.earliest = ++heavyNodes;  // For its readers.
      freedom.anchored = true;
    } else if (isScalarWork(node) && node.fusible()) {
      scalarWindow = std::max(scalarWindow, freedom.earliest);
    }
  }
  for (auto [node, freedom] : llvm::reverse(llvm::zip(graph.nodes, freedoms))) {
    node.window = std::min(freedom.latest, preferredWindow(node, freedom, scalarWindow));
    for (const Edge& edge : node.edges)
      if (edge.from >= 0) freedoms[edge.from].latest = std::min(freedoms[edge.from].latest, node.window);
  }
}

}  // namespace plait::passes::fusion
