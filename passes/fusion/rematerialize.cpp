// A sum over rows ends its kernel, so a batch norm's gradient takes two: one for the sums, and one that uses them. Both
// need the same elementwise values. Where the second can compute one again from tensors that are in memory anyway, the
// first need not store it.
#include "llvm/ADT/SetVector.h"
#include "passes/fusion/graph.h"

namespace plait::passes::fusion {
namespace {

/// Bounds the work that is repeated for one value, in ops.
constexpr size_t kMaxRepeatedOps = 24;

class Rematerializer {
 public:
  Rematerializer(Graph& graph, llvm::ArrayRef<Fusion> fusions)
      : graph_(graph), fusionOf_(graph.nodes.size()), outsideReaders_(graph.nodes.size()) {
    for (const Fusion& fusion : fusions)
      for (const Fusion::Member& member : fusion.members) fusionOf_[member.node] = &fusion;
    for (auto [number, node] : llvm::enumerate(graph.nodes)) noteReads(static_cast<int32_t>(number), node.edges);
  }

  void run(const Fusion& first) {
    const auto sums = [&](const Fusion::Member& member) { return graph_.nodes[member.node].terminal(); };
    // One value's operands may be what makes another cheap.
    for (bool changed = llvm::any_of(first.members, sums); std::exchange(changed, false);)
      for (const Fusion::Member& member : first.members) changed |= computeAgain(member.node);
  }

 private:
  /// The nodes that compute a value within its kernel, and what they read from memory.
  struct Recipe {
    llvm::SetVector<int32_t> nodes;
    llvm::SmallVector<Edge> operands;
  };

  static bool isFull(const Edge& edge, const Node& reader) { return edge.axes == allAxes(reader.domain.size()); }
  static int64_t widthOf(mlir::Value value) { return byteWidth(ir::typeOf(value).getDtype()); }

  void noteReads(int32_t reader, llvm::ArrayRef<Edge> edges) {
    for (const Edge& edge : edges)
      if (edge.from >= 0 && fusionOf_[edge.from] != fusionOf_[reader]) outsideReaders_[edge.from].insert(reader);
  }

  /// False unless all that it takes is a few maps on one iteration domain.
  bool addTo(Recipe& recipe, int32_t number) const {
    const Node& node = graph_.nodes[number];
    if (!recipe.nodes.insert(number)) return true;
    if (!llvm::isa<ir::MapOp>(node.op) || node.domain != fusionOf_[number]->domain ||
        recipe.nodes.size() > kMaxRepeatedOps)
      return false;
    return llvm::all_of(node.edges, [&](const Edge& edge) {
      if (edge.from >= 0 && fusionOf_[edge.from] == fusionOf_[number] && outsideReaders_[edge.from].empty())
        return isFull(edge, node) && addTo(recipe, edge.from);
      recipe.operands.push_back(edge);
      return !edge.stored;
    });
  }

  /// The one other kernel that reads the node, if it runs in the same fusion window and at the same points.
  const Fusion* soleReader(int32_t number) const {
    const Node& node = graph_.nodes[number];
    const Fusion* second = nullptr;
    for (const int32_t index : outsideReaders_[number]) {
      const Node& reader = graph_.nodes[index];
      const auto suits = [&](const Edge& edge) { return edge.from != number || (!edge.stored && isFull(edge, node)); };
      if ((second && second != fusionOf_[index]) || reader.window != node.window || reader.domain != node.domain ||
          !llvm::all_of(reader.edges, suits))
        return nullptr;
      second = fusionOf_[index];
    }
    return second;
  }

  /// For each point, the bytes of the recipe's operands that `second` does not read yet.
  int64_t addedBytes(const Recipe& recipe, const Fusion& second, const Node& node) const {
    llvm::SmallDenseSet<mlir::Value, 16> read;
    for (const Fusion::Member& member : second.members)
      for (const Edge& edge : graph_.nodes[member.node].edges) read.insert(edge.value);
    int64_t bytes = 0;
    for (const Edge& edge : recipe.operands)
      if (isFull(edge, node) && read.insert(edge.value).second) bytes += widthOf(edge.value);
    return bytes;
  }

  bool computeAgain(int32_t number) {
    const Node& node = graph_.nodes[number];
    const Fusion* second = soleReader(number);
    Recipe recipe;
    // Storing the value costs a write and a read.
    if (!second || !addTo(recipe, number) || addedBytes(recipe, *second, node) >= 2 * widthOf(node.op->getResult(0)))
      return false;
    for (const int32_t repeated : recipe.nodes) graph_.inlined.insert(graph_.nodes[repeated].op);
    for (const int32_t reader : std::exchange(outsideReaders_[number], {})) {
      auto& edges = graph_.nodes[reader].edges;
      llvm::erase_if(edges, [&](const Edge& edge) { return edge.from == number; });
      edges.append(recipe.operands);
      noteReads(reader, recipe.operands);
    }
    return true;
  }

  Graph& graph_;
  std::vector<const Fusion*> fusionOf_;
  std::vector<llvm::SmallSetVector<int32_t, 2>> outsideReaders_;  ///< By node: its readers in other fusions.
};

}  // namespace

void rematerialize(Graph& graph, llvm::ArrayRef<Fusion> fusions) {
  Rematerializer rematerializer(graph, fusions);
  for (const Fusion& fusion : fusions) rematerializer.run(fusion);
}

}  // namespace plait::passes::fusion
