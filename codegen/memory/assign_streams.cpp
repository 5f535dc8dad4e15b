// Decides which stream runs each launch, and for how long one that leaves the compute stream runs beside it.
#include <array>

#include "codegen/passes.h"
#include "passes/module_pass.h"

namespace plait::codegen {

#define GEN_PASS_DEF_ASSIGNSTREAMSPASS
#include "codegen/passes.h.inc"

namespace {

/// Work whose result is needed late is taken to last this many launches; a collective, at least until the next.
constexpr int32_t kShortestOverlap = 4;
/// Work that reads so large a tensor fills the GPU for long, so running beside it gains little and keeps the tensor
/// alive.
constexpr uint64_t kMaxBytesAside = uint64_t{1} << 30;

/// Whether the launch keeps a whole GPU busy. Beside other such work it only costs the overlap of consecutive launches.
bool fillsGpu(LaunchOp launch) {
  constexpr double kMinMultiplications = 0x1p32;
  constexpr double kMinElements = 0x1p23;
  const auto elementsOf = [](ViewAttr view) { return static_cast<double>(ir::product(view.getShape()).upperBound()); };
  const auto uses = usesOf(launch);
  if (llvm::isa<KernelAttr>(launch.getWork()))
    return llvm::any_of(uses, [&](BufferUse use) { return elementsOf(use.view) >= kMinElements; });
  const auto call = llvm::dyn_cast<CallAttr>(launch.getWork());
  if (!call || call.getOp() != "matmul") return false;
  const auto terms = static_cast<double>(uses.front().view.getShape().back().upperBound());
  return elementsOf(uses.back().view) * terms >= kMinMultiplications;
}

template <typename T>
struct ByStream {
  std::array<T, getMaxEnumValForStream() + 1> values{};
  T& operator[](Stream stream) { return values[llvm::to_underlying(stream)]; }
};

class StreamAssigner {
 public:
  StreamAssigner(FragmentOp fragment, const ir::Mesh& mesh) : mesh_(mesh) {
    for (DoneOp done : llvm::make_early_inc_range(fragment.getOps<DoneOp>())) done.erase();
    for (LaunchOp launch : fragment.getOps<LaunchOp>()) {
      launches_.push_back({launch});
      hasCollectives_ |= llvm::isa<CollectiveAttr>(launch.getWork());
    }
  }

  void run() && {
    next_.values.fill(end());
    for (int32_t index = end() - 1; index >= 0; --index) choose(index);
    nextUse_.clear();
    for (int32_t index = end() - 1; index >= 0; --index) settle(index);
  }

 private:
  struct Launch {
    LaunchOp op;
    Stream stream = Stream::Compute;
    int32_t lastBeside = 0;  ///< The last launch before it is done, unless its results are needed sooner.
  };

  int32_t end() const { return static_cast<int32_t>(launches_.size()); }

  Stream streamOf(CollectiveAttr collective) const {
    const auto isData = [&](llvm::StringRef name) {
      const ir::MeshAxis* axis = mesh_.find(name);
      if (!axis) throw InternalError("a collective spans " + name.str() + ", which is no axis of the mesh");
      return axis->role == ir::AxisRole::Data;
    };
    return llvm::any_of(collective.getAxes().getAsValueRange<mlir::StringAttr>(), isData) ? Stream::Replica
                                                                                          : Stream::Shard;
  }

  /// The first launch on the compute stream, of those seen so far, that uses what `op` writes.
  int32_t firstUseOf(LaunchOp op) const {
    int32_t first = end();
    for (auto [buffer, view] : usesOf(op))
      if (view.writes()) first = std::min(first, nextUse_.lookup_or(buffer, end()));
    return first;
  }

  void noteUses(int32_t index) {
    for (const mlir::Value buffer : launches_[index].op.getBuffers()) nextUse_[buffer] = index;
  }

  static bool isHeavy(BufferUse use) {
    return !use.view.writes() && use.buffer.getKind() == BufferKind::Scratch && use.buffer.getBytes() > kMaxBytesAside;
  }

  /// All later launches have been chosen for.
  void choose(int32_t index) {
    Launch& launch = launches_[index];
    const int32_t needed = firstUseOf(launch.op);
    const bool overlapped = next_[Stream::Compute] < needed;
    launch.lastBeside = index + kShortestOverlap;
    if (auto collective = llvm::dyn_cast<CollectiveAttr>(launch.op.getWork())) {
      launch.stream = streamOf(collective);
      launch.lastBeside = std::max(launch.lastBeside, next_[launch.stream]);
    } else if (launch.op.getCanWait() && overlapped && llvm::none_of(usesOf(launch.op), isHeavy) &&
               (hasCollectives_ || !fillsGpu(launch.op))) {
      launch.stream = Stream::Side;
    } else {
      noteUses(index);
    }
    overlaps_[launch.stream] |= overlapped || next_[Stream::Side] < needed;
    next_[launch.stream] = index;
  }

  /// All later launches have been settled.
  void settle(int32_t index) {
    Launch& launch = launches_[index];
    // The collectives of one role leave the compute stream together or not at all, since they may share a communicator.
    launch.op.setStream(overlaps_[launch.stream] ? launch.stream : Stream::Compute);
    if (launch.op.getStream() == Stream::Compute) return noteUses(index);
    mlir::OpBuilder builder(launch.op.getContext());
    builder.setInsertionPointAfter(launches_[std::min(launch.lastBeside, firstUseOf(launch.op) - 1)].op);
    DoneOp::create(builder, launch.op.getLoc(), launch.op);
  }

  const ir::Mesh& mesh_;
  std::vector<Launch> launches_;
  bool hasCollectives_ = false;  ///< The compute stream may then wait, and work beside it fills the gaps.
  ByStream<bool> overlaps_;      ///< Some launch of the stream has other work beside it.
  ByStream<int32_t> next_;
  llvm::DenseMap<mlir::Value, int32_t> nextUse_;  ///< Of each buffer, on the compute stream.
};

class AssignStreamsPass : public passes::ModulePass<impl::AssignStreamsPassBase<AssignStreamsPass>,
                                                    ir::Form::Bufferized, ir::Form::Streamed> {
  void rewrite(ir::Declarations& declarations) override {
    for (ir::EntryOp entry : declarations.entries)
      for (FragmentOp fragment : entry.getOps<FragmentOp>())
        StreamAssigner(fragment, declarations.mesh(static_cast<int32_t>(fragment.getGroup()))).run();
  }
};

}  // namespace
}  // namespace plait::codegen
