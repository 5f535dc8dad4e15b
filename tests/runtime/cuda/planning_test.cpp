// The CUDA back end's decisions that need no GPU.
#include <gmock/gmock.h>

#include <algorithm>

#include "runtime/cuda/data_sheets.h"
#include "runtime/cuda/gpu_assignment.h"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/cuda/nccl/cliques.h"

namespace plait::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<GpuSlot> places(int devices, int gpus, exec::BackendOptions options = {}) {
  options.devices.resize(devices);
  return placeDevices(options, gpus).places;
}

TEST(DataSheets, TellSimilarNamesApart) {
  const auto tflops = [](const char* name) { return peakFlopsOf(name, plan::Precision::BF16) / 1e12; };
  EXPECT_EQ(tflops("NVIDIA H100 80GB HBM3"), 989);
  EXPECT_EQ(tflops("NVIDIA H100 PCIe"), 756);
  EXPECT_EQ(tflops("NVIDIA A100-SXM4-80GB"), 312);
  EXPECT_EQ(tflops("NVIDIA A100-SXM4-40GB MIG 1g.5gb"), 0);
  EXPECT_EQ(tflops("NVIDIA RTX A1000"), 0);
  EXPECT_EQ(peakFlopsOf("NVIDIA H200", plan::Precision::F32), 67e12);
}

TEST(GpuAssignment, GivesEachDeviceItsOwnGpu) {
  EXPECT_THAT(places(2, 8), ElementsAre(GpuSlot{0}, GpuSlot{1}));
  EXPECT_THAT(places(2, 8, {.gpus = {5, 2}}), ElementsAre(GpuSlot{5}, GpuSlot{2}));
  EXPECT_THAT(places(2, 8, {.localRank = 3, .localSize = 4}), ElementsAre(GpuSlot{6}, GpuSlot{7}));
}

TEST(GpuAssignment, FollowsALauncherThatShowsEachProcessItsOwnGpu) {
  EXPECT_THAT(places(1, 1, {.localRank = 3, .localSize = 4}), ElementsAre(GpuSlot{0}));
}

TEST(GpuAssignment, SharesAmongNeighbours) {
  EXPECT_THAT(places(4, 2, {.shareGpus = true}), ElementsAre(GpuSlot{0}, GpuSlot{0}, GpuSlot{1}, GpuSlot{1}));
  EXPECT_THAT(places(3, 2, {.partitionsPerGpu = 2}), ElementsAre(GpuSlot{0, 0}, GpuSlot{0, 1}, GpuSlot{1, 0}));
}

TEST(GpuAssignment, IsCrowdedOnlyWhereTwoProcessesMeetOnAGpu) {
  const auto crowded = [](int devices, int gpus, exec::BackendOptions options) {
    options.devices.resize(devices);
    return placeDevices(options, gpus).crowded;
  };
  EXPECT_FALSE(crowded(4, 2, {.partitionsPerGpu = 4, .localSize = 2}));
  EXPECT_FALSE(crowded(2, 2, {.shareGpus = true, .localRank = 1, .localSize = 2}));
  EXPECT_FALSE(crowded(4, 1, {.shareGpus = true}));
  EXPECT_TRUE(crowded(1, 2, {.partitionsPerGpu = 2, .localSize = 2}));
  EXPECT_TRUE(crowded(1, 2, {.shareGpus = true, .localSize = 3}));
  EXPECT_TRUE(crowded(1, 8, {.shareGpus = true, .localSize = 0}));
}

TEST(GpuAssignment, RefusesTooFewOrUnknownGpus) {
  EXPECT_THAT([] { places(4, 1); }, ThrowsMessage<InputError>(HasSubstr("--share-gpus, --partition-gpus 4")));
  EXPECT_THAT([] { places(4, 1, {.partitionsPerGpu = 2}); }, ThrowsMessage<InputError>(HasSubstr("2 partitions")));
  EXPECT_THAT([] { places(1, 2, {.gpus = {2}}); }, ThrowsMessage<InputError>(HasSubstr("sees 2 GPUs")));
  EXPECT_THAT([] { places(2, 2, {.gpus = {1, 1}}); }, ThrowsMessage<InputError>(HasSubstr("twice")));
}

TEST(Cliques, AreSplitInDisjointRounds) {
  plan::Plan plan;
  plan.groups = {{plan::replicasByShards(2, 2), {3, 2, 1, 0}}};
  plan.entries.emplace_back().fragments.emplace_back().instructions = {
      {.operation = plan::Collective{.axes = {1}}, .stream = plan::Stream::Shard},
      {.operation = plan::Collective{.axes = {0}}, .stream = plan::Stream::Replica}};
  const auto shards = [](std::vector<int32_t> gpuContexts) {
    return Clique{plan::Stream::Shard, std::move(gpuContexts)};
  };
  const auto replicas = [](std::vector<int32_t> gpuContexts) {
    return Clique{plan::Stream::Replica, std::move(gpuContexts)};
  };

  EXPECT_THAT(
      (GpuContextMap{.contextOfDevice = {0, 1, 2, 3}}.roundsOfCliques(plan)),
      ElementsAre(ElementsAre(shards({1, 0}), shards({3, 2})), ElementsAre(replicas({2, 0}), replicas({3, 1}))));
  // Shards that share a GPU context need no communicator, and both lines of replicas use the same one.
  EXPECT_THAT((GpuContextMap{.contextOfDevice = {0, 0, 1, 1}}.roundsOfCliques(plan)),
              ElementsAre(ElementsAre(replicas({1, 0}))));
}

/// A GEMM of row-major or column-major f32 operands with padded pitches, in an arena of its own.
class Gemms : public testing::TestWithParam<int> {
 protected:
  static constexpr int64_t kOperandBytes = 1 << 24;

  plan::View view(int slot, int64_t rows, int64_t columns) {
    const bool rowMajor = (GetParam() >> slot & 1) == 0;
    const plan::Extent pitch = extents_.constant(((rowMajor ? columns : rows) + 7) / 8 * 8);
    return {{.slot = slot}, {pitch, rowMajor ? pitch : plan::Extent::One, rowMajor ? plan::Extent::One : pitch}};
  }

  void describe(int64_t m, int64_t n, int64_t k) {
    matmul_ = {.m = extents_.constant(m),
               .n = extents_.constant(n),
               .k = extents_.constant(k),
               .a = view(0, m, k),
               .b = view(1, k, n),
               .c = view(2, m, n),
               .relu = true};
    if (matmul_.c.strides[2] == plan::Extent::One) matmul_.bias = plan::Address{.slot = 3};
    values_ = extents_.evaluate({}, {});
  }

  static float input(int64_t offset) { return static_cast<float>(offset / 4 * 7919 % 17 - 8); }

  int64_t offset(const plan::View& view, int64_t row, int64_t column) const {
    return frame_.offset(view.address) + 4 * (row * frame_[view.strides[1]] + column * frame_[view.strides[2]]);
  }

  float expected(int64_t row, int64_t column) const {
    float sum = matmul_.bias ? input(3 * kOperandBytes + 4 * column) : 0;
    for (int64_t i = 0; i < frame_[matmul_.k]; ++i) {
      sum += input(offset(matmul_.a, row, i)) * input(offset(matmul_.b, i, column));
    }
    return std::max(sum, 0.0F);
  }

  /// What cuBLAS would leave at `target` after the blocks.
  static float computed(const std::vector<Gemm>& blocks, int64_t target) {
    const auto at = [](const GemmShape::Matrix& matrix, int64_t row, int64_t column) {
      return 4 * (matrix.transposed ? row * matrix.pitch + column : column * matrix.pitch + row);
    };
    float value = -1;
    for (const auto& [shape, a, b, c, bias, aScales, bScales] : blocks) {
      const int64_t row = (target - c) / 4 % shape.c.pitch;
      const int64_t column = (target - c) / 4 / shape.c.pitch;
      if (target < c || row >= shape.m || column >= shape.n) continue;
      value = (shape.accumulate ? value : 0) + (shape.biasAlignment != 0 ? input(bias + 4 * row) : 0);
      for (int64_t i = 0; i < shape.k; ++i) value += input(a + at(shape.a, row, i)) * input(b + at(shape.b, i, column));
      if (shape.relu) value = std::max(value, 0.0F);
    }
    return value;
  }

  void expectRightAtTheEdges(const std::vector<Gemm>& blocks) const {
    const auto edges = [](int64_t extent) {
      std::vector<int64_t> indices{0};
      for (int64_t i = std::max<int64_t>(extent - 9, 1); i < extent; ++i) indices.push_back(i);
      return indices;
    };
    for (const int64_t row : edges(frame_[matmul_.m])) {
      for (const int64_t column : edges(frame_[matmul_.n])) {
        ASSERT_EQ(computed(blocks, offset(matmul_.c, row, column)), expected(row, column)) << row << ", " << column;
      }
    }
  }

  Gemm gemm() const { return bindGemm(matmul_, frame_, plan::Precision::TF32, 1); }

  plan::ExtentTable extents_;
  plan::ExtentValues values_;
  plan::DeviceClass layout_{.addresses = {{0}, {kOperandBytes}, {2 * kOperandBytes}, {3 * kOperandBytes}}};
  exec::Frame frame_{values_, layout_, 0};
  plan::Matmul matmul_;
};

TEST_P(Gemms, KeepTheirMeaningInColumnMajorTerms) {
  for (const auto& [m, n, k] : {std::tuple(5, 3, 4), {1, 3, 4}, {5, 1, 4}, {5, 3, 1}, {1, 1, 1}}) {
    describe(m, n, k);
    expectRightAtTheEdges({gemm()});
    EXPECT_TRUE(cutAtAlignment(gemm()).empty());
  }
}

TEST_P(Gemms, OfOddSizesHaveAnAlignedBulk) {
  describe(1001, 1003, 1005);
  const std::vector<Gemm> blocks = cutAtAlignment(gemm());
  ASSERT_EQ(blocks.size(), 8);
  const GemmShape& bulk = blocks.back().shape;
  EXPECT_THAT((std::vector{bulk.m, bulk.n, bulk.k}), testing::Each(1000));
  expectRightAtTheEdges(blocks);
}

TEST_P(Gemms, AreCutUntilEachOperandIsInReach) {
  for (const auto& [m, n, k] : {std::tuple(700, 30, 20), {20, 700, 30}, {30, 20, 700}, {1, 1, 3000}}) {
    describe(m, n, k);
    EXPECT_EQ(cutToSpan(gemm()).size(), 1);
    const std::vector<Gemm> blocks = cutToSpan(gemm(), 2500);
    for (const Gemm& block : blocks)
      EXPECT_LE(std::max({block.shape.aBytes(), block.shape.bBytes(), block.shape.cBytes()}), 4 * 2500);
    expectRightAtTheEdges(blocks);
  }
}

TEST(GemmBatches, AreCutBetweenMatrices) {
  const GemmShape::Matrix matrix{.pitch = 8, .batchStride = 64};
  const std::vector<Gemm> blocks =
      cutToSpan({.shape = {.batch = 5, .m = 8, .n = 8, .k = 8, .a = matrix, .b = matrix, .c = matrix}, .c = 4096}, 200);
  std::vector<std::tuple<int64_t, int64_t, int64_t>> found;
  found.reserve(blocks.size());
  for (const Gemm& block : blocks) found.emplace_back(block.shape.batch, block.b, block.c);
  EXPECT_THAT(found, ElementsAre(std::tuple(3, 512, 4608), std::tuple(2, 0, 4096)));
}

INSTANTIATE_TEST_SUITE_P(EveryLayout, Gemms, testing::Range(0, 8));

}  // namespace
}  // namespace plait::cuda
