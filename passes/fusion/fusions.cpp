// Joins the fusible nodes of each fusion window greedily: producers with their readers, then readers of one tensor with
// each other, then small kernels of one shape.
#include "passes/fusion/graph.h"

namespace plait::passes::fusion {
namespace {

// Beyond these a kernel runs out of registers.
constexpr size_t kMaxMembers = 64;
constexpr size_t kMaxOperands = 32;
constexpr int kMaxFullOperands = 8;
constexpr int kMaxRowReductions = 6;
constexpr int kMaxColumnSums = 4;
/// A kernel on fewer elements costs only its launch.
constexpr int64_t kSmallDomain = 4096;
/// Fusions with more nodes than this between them stay apart, so that a join takes bounded time.
constexpr size_t kMaxNodesSearched = 1024;

/// One fusion with the members of both, if their iteration domains agree: they are equal, or `b` has a point for each
/// row of `a`.
std::optional<Fusion> unite(const Fusion& a, const Fusion& b) {
  if (a.domain.size() < b.domain.size()) return unite(b, a);
  Fusion both{.domain = a.domain, .column = std::max(a.column, b.column)};
  const bool perRow = a.domain.size() > b.domain.size();
  if (perRow) {
    if (b.column >= 0 || (a.column < 0 && b.domain.empty())) return std::nullopt;
    if (a.column < 0) both.column = std::ssize(a.domain) - 1;
    ir::Shape rows = a.domain;
    rows.erase(rows.begin() + both.column);
    if (rows != b.domain) return std::nullopt;
  } else if (a.domain != b.domain || (a.column != b.column && std::min(a.column, b.column) >= 0)) {
    return std::nullopt;
  }
  both.members = a.members;
  for (const Fusion::Member& member : b.members) both.members.push_back({member.node, member.perRow || perRow});
  std::ranges::sort(both.members, {}, &Fusion::Member::node);
  return both;
}

class Clustering {
 public:
  explicit Clustering(const Graph& graph) : nodes_(graph.nodes), visits_(nodes_.size()) {
    for (int32_t number = 0; const Node& node : nodes_) {
      fusions_.push_back({{{number}}, node.domain, node.column});
      levels_.push_back(number);
      fusionOf_.push_back(number++);
    }
  }

  std::vector<Fusion> run() && {
    // A join that would have made a cycle may succeed once the fusions on that path have joined.
    for (bool changed = true; changed;) changed = joinProducers() || joinSiblings();
    joinSmallKernels();
    return inOrder();
  }

 private:
  bool joinProducers() {
    bool changed = false;
    for (auto [number, node] : llvm::enumerate(nodes_))
      for (const Edge& edge : node.edges)
        if (edge.from >= 0 && !edge.stored) changed |= join(edge.from, number);
    return changed;
  }

  bool joinSiblings() {
    bool changed = false;
    llvm::DenseMap<std::pair<mlir::Value, int32_t>, llvm::SmallVector<int32_t, 2>> readers;
    for (auto [number, node] : llvm::enumerate(nodes_)) {
      for (const Edge& edge : node.edges) {
        if (edge.stored || edge.axes == 0 || edge.axes != allAxes(node.domain.size())) continue;
        auto& others = readers[{edge.value, node.window}];
        for (int32_t other : llvm::ArrayRef(others).take_back(4)) changed |= join(other, number);
        others.push_back(number);
      }
    }
    return changed;
  }

  void joinSmallKernels() {
    std::map<std::pair<int32_t, size_t>, int32_t> latest;
    for (auto [number, node] : llvm::enumerate(nodes_)) {
      const ir::Shape& domain = fusions_[fusionOf_[number]].domain;
      if (!node.fusible() || ir::product(domain).upperBound() > kSmallDomain) continue;
      const auto [twin, first] = latest.try_emplace({node.window, llvm::hash_combine_range(domain)}, number);
      if (!first) join(twin->second, number);
      twin->second = number;
    }
  }

  bool join(int32_t first, int32_t second) {
    const int32_t a = fusionOf_[first];
    const int32_t b = fusionOf_[second];
    if (a == b || !nodes_[first].fusible() || !nodes_[second].fusible() ||
        nodes_[first].window != nodes_[second].window)
      return false;
    if (fusions_[a].members.size() + fusions_[b].members.size() > kMaxMembers) return false;
    std::optional<Fusion> both = unite(fusions_[a], fusions_[b]);
    if (!both || !isKernel(*both) || mayLeadBack(*both, a, b)) return false;
    levels_[a] = std::min(levels_[a], levels_[b]);
    for (const int32_t ancestor : ancestors_) levels_[ancestor] = levels_[a];
    for (const Fusion::Member& member : fusions_[b].members) fusionOf_[member.node] = a;
    fusions_[a] = std::move(*both);
    fusions_[b] = {};
    return true;
  }

  /// Whether each point has at hand what its members read from one another.
  bool isKernel(const Fusion& fusion) const {
    llvm::SmallDenseSet<mlir::Value, 16> operands;
    int fullOperands = 0;
    int rowReductions = 0;
    int columnSums = 0;
    for (const Fusion::Member& member : fusion.members) {
      rowReductions += nodes_[member.node].kind == Node::Kind::RowReduction ? 1 : 0;
      columnSums += nodes_[member.node].kind == Node::Kind::ColumnSum ? 1 : 0;
      for (const Edge& edge : nodes_[member.node].edges) {
        const auto source = std::ranges::lower_bound(fusion.members, edge.from, {}, &Fusion::Member::node);
        if (source->node != edge.from) {
          const bool full = !fusion.domain.empty() && edge.axes == allAxes(fusion.domain.size());
          fullOperands += operands.insert(edge.value).second && full ? 1 : 0;
          continue;
        }
        const Node& maker = nodes_[edge.from];
        const Axes made = maker.kind == Node::Kind::RowReduction ? fusion.rowAxes() : fusion.axesOf(*source);
        if (edge.stored || maker.terminal() || pickAxes(fusion.axesOf(member), edge.axes) != made) return false;
      }
    }
    const bool roomy = rowReductions + columnSums == 0 && fusion.domain.size() == 1 &&
                       fusion.domain.front().upperBound() <= kSmallDomain;
    return operands.size() <= kMaxOperands && (roomy || fullOperands <= kMaxFullOperands) &&
           rowReductions <= kMaxRowReductions && columnSums <= kMaxColumnSums;
  }

  /// The other fusions of its fusion window that a fusion reads from.
  llvm::SmallVector<int32_t> sourcesOf(const Fusion& fusion) const {
    llvm::SmallVector<int32_t> sources;
    for (const Fusion::Member& member : fusion.members)
      for (const Edge& edge : nodes_[member.node].edges)
        if (edge.from >= 0 && nodes_[edge.from].window == nodes_[member.node].window &&
            fusionOf_[edge.from] != fusionOf_[member.node])
          sources.push_back(fusionOf_[edge.from]);
    return sources;
  }

  /// False only if `both` would not read from itself by way of a third fusion. `ancestors_` then has the other fusions
  /// that it depends on, down to the lower level of `a` and `b`.
  bool mayLeadBack(const Fusion& both, int32_t a, int32_t b) {
    ++search_;
    ancestors_.clear();
    const int32_t lowest = std::min(levels_[a], levels_[b]);
    llvm::SmallVector<int32_t> open = sourcesOf(both);
    llvm::erase_if(open, [&](int32_t source) { return source == a || source == b; });
    for (size_t searched = 0; !open.empty();) {
      const int32_t next = open.pop_back_val();
      if (next == a || next == b || searched > kMaxNodesSearched) return true;
      if (levels_[next] < lowest || std::exchange(visits_[next], search_) == search_) continue;
      ancestors_.push_back(next);
      searched += fusions_[next].members.size();
      open.append(sourcesOf(fusions_[next]));
    }
    return false;
  }

  /// Within a fusion window the way to each collective comes first, so that the rest may overlap it, and the heavy node
  /// last.
  std::vector<Fusion> inOrder() {
    std::vector<std::tuple<int32_t, int, int32_t>> wanted;
    for (auto [number, node] : llvm::enumerate(nodes_)) {
      const int rank = node.kind == Node::Kind::Heavy ? 2 : llvm::isa<ir::CollectiveStartOp>(node.op) ? 0 : 1;
      wanted.emplace_back(node.window, rank, number);
    }
    std::ranges::sort(wanted);
    std::vector<Fusion> ordered;
    std::vector<bool> placed(nodes_.size());
    for (const auto& [window, rank, number] : wanted) {
      for (std::vector<int32_t> path{fusionOf_[number]}; !path.empty();) {
        const int32_t next = path.back();
        const size_t depth = path.size();
        const llvm::SmallVector<int32_t> sources = sourcesOf(fusions_[next]);
        for (int32_t source : llvm::reverse(sources))
          if (!placed[source]) path.push_back(source);
        if (path.size() > depth) continue;
        if (!placed[next]) ordered.push_back(std::exchange(fusions_[next], {}));
        placed[next] = true;
        path.pop_back();
      }
    }
    return ordered;
  }

  const std::vector<Node>& nodes_;
  std::vector<Fusion> fusions_;
  std::vector<int32_t> fusionOf_;
  std::vector<int32_t> levels_;  // By fusion: none reads from one of a higher level.
  std::vector<int32_t> ancestors_;
  std::vector<int64_t> visits_;  // By fusion: the latest search that came by.
  int64_t search_ = 0;
};

}  // namespace

std::vector<Fusion> formFusions(const Graph& graph) { return Clustering(graph).run(); }

}  // namespace plait::passes::fusion
