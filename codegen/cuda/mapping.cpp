#include "codegen/cuda/mapping.h"

#include <algorithm>
#include <bit>

#include "support/rounding.h"

namespace plait::codegen::cuda {
namespace {

using Grid = plan::CudaLaunch::Grid;

constexpr int64_t kAccessBytes = 16;
/// Blocks of this size leave each thread 128 registers.
constexpr int64_t kLargestPersistentBlock = 512;
constexpr int64_t kLargestCluster = 8;
/// What every supported GPU gives a block.
constexpr int64_t kMaxSharedCache = 96 << 10;
/// Up to these sizes one block is done sooner than a second kernel could add up several blocks' sums.
constexpr int64_t kSingleBlockElements = 8192;
constexpr int64_t kSingleTeamRows = 512;
constexpr int64_t kManyBlocks = 256;

int64_t powerOfTwoAbove(int64_t value) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(value)); }
int64_t powerOfTwoBelow(int64_t value) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
}

class Chooser {
 public:
  Chooser(const plan::Program& program, const KernelFacts& facts, const Analysis& analysis, const CudaTuning& tuning)
      : program_(program), facts_(facts), analysis_(analysis), tuning_(tuning) {}

  Mapping choose() {
    chooseWidth();
    if (facts_.multiTensor || (analysis_.reductions.empty() && analysis_.columnSums.empty() && !analysis_.storesRows)) {
      flat();
    } else if (analysis_.reductions.empty()) {
      columnTiles();
    } else if (!persistentRows()) {
      loopedRows();
    }
    mapping_.prefetch = tuning_.prefetch && mapping_.kind == Mapping::Kind::Persistent && mapping_.grid != Grid::Cover;
    // Only the device knows how many rows there are, and blocks that find none would still take time.
    if (program_.rowLimit >= 0) mapping_.grid = Grid::Resident;
    mapping_.backwards = tuning_.backwards && !small() && !facts_.multiTensor;
    // Threads past the end compute indices too, and transposed tiles overhang.
    const int64_t overhang = mapping_.transposedAxis >= 0 ? 16 : 1;
    const int64_t largest = std::max({facts_.offsetBound(), facts_.rowBound(), facts_.elementBound() * overhang});
    mapping_.wideIndex = largest > (int64_t{1} << 31) - (int64_t{1} << 26);
    return mapping_;
  }

 private:
  bool small() const { return facts_.elementBound() < tuning_.smallElements; }
  int64_t rowVectors() const { return std::max<int64_t>(1, ceilDiv(facts_.columns().bound, mapping_.width)); }
  int64_t bytesOf(size_t operand) const { return plan::byteWidth(program_.operands[operand].dtype); }

  /// How many vectors a thread must load to have `bytes` in flight.
  int64_t vectorsFor(int64_t bytes) const {
    int64_t each = 0;
    for (size_t index = 0; index < analysis_.operands.size(); ++index) {
      if (analysis_.operands[index].bulk && analysis_.operands[index].read()) each += bytesOf(index) * mapping_.width;
    }
    return std::clamp<int64_t>(ceilDiv(bytes, each > 0 ? each : kAccessBytes), 1, 4);
  }

  /// The width at which the dtype that moves most bytes has full accesses, as far as alignment allows.
  void chooseWidth() {
    int64_t narrowBytes = 0;
    int64_t wideBytes = 0;
    int64_t best = 1;
    int64_t worst = kWidestVector;
    for (size_t index = 0; index < analysis_.operands.size(); ++index) {
      const OperandTraits& operand = analysis_.operands[index];
      if (!operand.bulk || !operand.contiguous || !(operand.loaded || operand.stored)) continue;
      (bytesOf(index) == 2 || isFloat8(program_.operands[index].dtype) ? narrowBytes : wideBytes) += bytesOf(index);
      best = std::max(best, operand.alignment);
      worst = std::min(worst, operand.alignment);
    }
    const int64_t wanted = narrowBytes > wideBytes ? 8 : 4;
    mapping_.width = std::min({wanted, best, 2 * worst, powerOfTwoBelow(facts_.columns().bound)});
    mapping_.ragged = facts_.columns().multiple % mapping_.width != 0;
  }

  void flat() {
    mapping_.kind = facts_.multiTensor ? Mapping::Kind::MultiTensor : Mapping::Kind::Flat;
    mapping_.threads = tuning_.flatThreads;
    mapping_.vectors = small() ? 1 : vectorsFor(analysis_.sums() ? 2 * tuning_.flatBytes : tuning_.flatBytes);
    if (facts_.multiTensor) {
      mapping_.grid = Grid::MultiTensor;
      return;
    }
    if (analysis_.sums()) mapping_.grid = Grid::Resident;
    if (facts_.elementBound() <= (analysis_.sums() ? kSingleBlockElements : mapping_.threads)) {
      const int64_t items = std::max<int64_t>(1, facts_.rowBound() * rowVectors());
      mapping_.threads = std::min(roundUp(items, kWarp), kLargestPersistentBlock);
      mapping_.vectors = std::min<int64_t>(ceilDiv(items, mapping_.threads), 4);
      if (analysis_.sums()) mapping_.grid = Grid::Single;
    } else {
      findTransposedAxis();
    }
  }

  void findTransposedAxis() {
    for (size_t index = 0; index < analysis_.operands.size(); ++index) {
      if (!analysis_.operands[index].bulk || analysis_.operands[index].contiguous || rowVectors() < 4) continue;
      for (int32_t axis = 0; axis + 1 < program_.rank; ++axis) {
        if (facts_.operands[index].strides[axis].is(1) && facts_.shape[axis].bound >= 8) mapping_.transposedAxis = axis;
      }
    }
  }

  /// Fills a block of about `threads` with groups, but with no more than there are rows.
  void fillBlock(int64_t threads) {
    const int64_t groups = std::clamp<int64_t>(facts_.rowBound(), 1, std::max<int64_t>(1, threads / mapping_.lanes));
    mapping_.threads = roundUp(groups * mapping_.lanes, kWarp);
  }

  void columnTiles() {
    mapping_.kind = Mapping::Kind::Persistent;
    if (rowVectors() >= kWarp * kManyBlocks && !analysis_.columnSums.empty() && analysis_.totals.empty()) {
      // The columns alone fill the GPU, so one team does all rows and needs no second kernel.
      const int64_t groups = powerOfTwoBelow(std::min(facts_.rowBound() / 4, tuning_.columnThreads / kWarp));
      mapping_.lanes = std::max(kWarp, 128 / groups);
      mapping_.threads = groups * mapping_.lanes;
      mapping_.grid = Grid::Single;
      return;
    }
    const bool fewRows = small() && facts_.rowBound() <= kSingleTeamRows && analysis_.sums();
    // With few rows, narrow tiles make more blocks, and each can finish its own columns.
    mapping_.lanes = std::min(powerOfTwoAbove(rowVectors()), fewRows ? 4 : tuning_.columnLanes);
    if (!small()) mapping_.vectors = std::min(vectorsFor(tuning_.columnBytes), ceilDiv(rowVectors(), mapping_.lanes));
    while (mapping_.vectors > 1 && mapping_.vectors * mapping_.width * std::ssize(analysis_.columnSums) > 32) {
      --mapping_.vectors;
    }
    fillBlock(fewRows ? kLargestPersistentBlock : tuning_.columnThreads);
    const bool oneBlock = facts_.columns().bound <= mapping_.persistentColumns();
    if (analysis_.sums()) mapping_.grid = Grid::Resident;
    if (fewRows && (analysis_.totals.empty() || oneBlock)) mapping_.grid = Grid::Single;
  }

  /// How many vectors each thread of a block of `threads` can hold without spilling.
  int64_t affordableVectors(int64_t threads) const {
    constexpr int64_t kOtherRegisters = 32;
    // For each element: two values that wait for a later pass, the sums, and what is loaded for this row and the next.
    int64_t bytes = 4 * (2 + std::ssize(analysis_.columnSums));
    for (size_t index = 0; index < analysis_.operands.size(); ++index) {
      const OperandTraits& operand = analysis_.operands[index];
      const int64_t copies = operand.movesOnRows && analysis_.sums() ? 2 : 1;
      if (operand.read() && operand.movesOnColumns) bytes += copies * bytesOf(index);
    }
    const int64_t registers = std::min<int64_t>(255, 65536 / threads) - kOtherRegisters;
    return std::clamp<int64_t>(4 * registers / bytes / mapping_.width, 1, 8);
  }

  int64_t lanesFor(int64_t vectors) const {
    const int64_t lanes = ceilDiv(rowVectors(), vectors);
    return lanes <= kWarp ? powerOfTwoAbove(lanes) : roundUp(lanes, kWarp);
  }

  /// Up to `most` vectors a thread: the more, the less a row's reductions cost, unless threads are left idle.
  int64_t chooseLanes(int64_t most) const {
    const auto slots = [&](int64_t lanes) { return lanes * ceilDiv(rowVectors(), lanes); };
    int64_t best = lanesFor(most);
    for (int64_t vectors = most - 1; vectors >= ceilDiv(most, 2); --vectors) {
      if (slots(lanesFor(vectors)) * 10 < slots(best) * 9) best = lanesFor(vectors);
    }
    // Groups of fewer than 8 lanes would use only part of each cache line.
    return std::max(best, powerOfTwoBelow(std::min<int64_t>(rowVectors(), 8)));
  }

  bool persistentRows() {
    const bool summing = !analysis_.columnSums.empty();
    // A few spills cost less than streaming.
    const int64_t maxVectors = std::min<int64_t>((summing ? 16 : 32) / mapping_.width, 8);
    if (rowVectors() > maxVectors * kLargestPersistentBlock) return false;

    const bool single =
        analysis_.sums() && facts_.elementBound() <= kSingleBlockElements && facts_.rowBound() <= 2 * kSingleTeamRows;
    const int64_t threads = summing ? tuning_.summingThreads : tuning_.rowThreads;
    const int64_t wanted = (summing ? tuning_.summingElements : tuning_.rowElements) / mapping_.width;
    int64_t lanes = chooseLanes(small() ? 1 : std::clamp<int64_t>(wanted, 1, affordableVectors(threads)));
    if (single) {
      const int64_t inOneTurn = powerOfTwoBelow(kLargestPersistentBlock / std::max<int64_t>(facts_.rowBound(), 1));
      lanes = std::clamp(inOneTurn, std::min(lanes, lanesFor(maxVectors)), lanes);
    }
    mapping_.kind = Mapping::Kind::Persistent;
    mapping_.lanes = std::min(lanes, kLargestPersistentBlock);
    mapping_.vectors = ceilDiv(rowVectors(), mapping_.lanes);
    fillBlock(single ? kLargestPersistentBlock : threads);
    if (analysis_.sums()) mapping_.grid = single ? Grid::Single : Grid::Resident;
    // Rounding to FP8 takes the gradient of an RMS norm just past 128 registers. A few spills cost less than a block.
    const bool rounds = std::ranges::any_of(program_.operands, isFloat8, &plan::ProgramOperand::dtype);
    if (rounds && analysis_.columnSums.size() == 1 && mapping_.threads == 256 &&
        mapping_.vectors * mapping_.width <= 16)
      mapping_.residentBlocks = 2;
    return true;
  }

  void loopedRows() {
    mapping_.kind = Mapping::Kind::Looped;
    mapping_.threads = mapping_.lanes = tuning_.streamThreads;
    const bool summing = !analysis_.columnSums.empty();
    const bool rereads =
        summing || analysis_.lastPass > 1 || std::ranges::any_of(analysis_.operands, &OperandTraits::stored);
    int64_t rowBytes = 0;
    for (int32_t index = 0; rereads && index < std::ssize(analysis_.operands); ++index) {
      const OperandTraits& operand = analysis_.operands[index];
      if (!operand.loaded || !operand.bulk || !operand.contiguous) continue;
      if (std::min(operand.alignment, mapping_.width) * bytesOf(index) < kAccessBytes) continue;
      mapping_.cached.push_back(index);
      rowBytes += rowVectors() * mapping_.width * bytesOf(index);
    }
    const auto gpuIsIdle = [&] { return facts_.rowBound() * mapping_.cluster < 128; };
    // A record of column sums spans the whole row, whether or not the GPU has clusters.
    while (!summing && mapping_.cluster < kLargestCluster &&
           (rowBytes > tuning_.sharedCacheBytes * mapping_.cluster || gpuIsIdle())) {
      mapping_.cluster *= 2;
    }
    if (rowBytes > kMaxSharedCache * mapping_.cluster) mapping_.cached.clear();
    if (summing) mapping_.grid = Grid::Resident;
    // Without a shared-memory cache, later passes read the L2 cache. Fewer and larger blocks keep fewer rows in it.
    if (summing || (rereads && mapping_.cached.empty())) mapping_.threads = mapping_.lanes = 1024;
  }

  const plan::Program& program_;
  const KernelFacts& facts_;
  const Analysis& analysis_;
  const CudaTuning& tuning_;
  Mapping mapping_;
};

}  // namespace

Mapping chooseMapping(const plan::Program& program, const KernelFacts& facts, const Analysis& analysis,
                      const CudaTuning& tuning) {
  return Chooser(program, facts, analysis, tuning).choose();
}

}  // namespace plait::codegen::cuda
