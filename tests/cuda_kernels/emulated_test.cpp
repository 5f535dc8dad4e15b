// That the emulator finds faults, and the hand-written kernels that the back-end suite does not reach.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "plait/error.h"
#include "runtime/cuda/kernels/operations.h"
#include "support/bfloat16.h"
#include "support/rounding.h"
#include "tests/cuda_kernels/emulator/backend.h"
#include "tests/cuda_kernels/emulator/gpu.h"

namespace plait::testing {
namespace {

using plan::Extent;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class EmulatorTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const char* reason = whyNotEmulated("")) GTEST_SKIP() << reason;
  }

  /// Runs one block of two warps, and returns what it leaves in `out`.
  float run(const std::string& body) {
    alignas(16) float out[8] = {};
    list_.launchWith({"#include <reductions.cuh>\nKERNEL(64) test(float* out) { " + body + " }", "test", 64, 16}, 1,
                     +out);
    gpu_->run(list_.take());
    return out[0];
  }

  std::shared_ptr<EmulatedGpu> gpu_ = std::make_shared<EmulatedGpu>(true);
  cuda::LaunchList list_{gpu_, 1};
};

TEST_F(EmulatorTest, FindsWhatAGpuWouldGetWrong) {
  const auto throws = [](const char* text) { return ThrowsMessage<RunError>(HasSubstr(text)); };
  EXPECT_EQ(run("*out = sumOverBlock<64>(float(threadIdx.x), sharedMemory());"), 2016);
  EXPECT_THAT([&] { run("load<4, 4>(out + 1, 1, 4);"); }, throws("misaligned"));
  EXPECT_THAT([&] { run("sharedMemory()[16] = 0;"); }, throws("past shared memory"));
  EXPECT_THAT([&] { run("if (threadIdx.x > 0) syncBlock();"); }, throws("never reach"));
}

TEST_F(EmulatorTest, AMissingBarrierGivesNan) {
  EXPECT_THAT(run("publish<Sum, 64, 1>(sharedMemory(), 1.0f); *out += collect<Sum, 2, float>(sharedMemory(), 0);"),
              ::testing::IsNan());
}

TEST_F(EmulatorTest, CudnnGetsTheSamplesThatLengthsDescribe) {
  // Whole, padded at the end, padded at the start, of two documents, and all padding.
  struct alignas(16) {
    int64_t mask[5][3] = {{1, 1, 7}, {1, 1, 0}, {0, 1, 1}, {1, 1, 1}, {0, 0, 0}};
    int64_t documents[5][3] = {{4, 4, 4}, {}, {}, {0, 0, 1}, {}};
    float zeros[15] = {};
    float dq[15] = {};
    float dk[15] = {};
    float dv[15] = {};
  } memory;
  std::ranges::fill(memory.dv, 9);
  auto* arena = reinterpret_cast<std::byte*>(&memory);
  const plan::DeviceClass layout{.addresses = {{0}}};
  const auto view = [&](void* tensor, plan::DType dtype = plan::DType::F32) {
    return plan::View{{.base = static_cast<std::byte*>(tensor) - arena, .dtype = dtype}, {Extent{2}, Extent::One}};
  };
  const plan::View zeros = view(memory.zeros);
  const plan::View documents = view(memory.documents, plan::DType::I64);
  const plan::Attention attention{.batch = Extent{3},
                                  .queries = Extent{2},
                                  .keys = Extent{2},
                                  .q = zeros,
                                  .k = zeros,
                                  .v = zeros,
                                  .mask = view(memory.mask, plan::DType::I64),
                                  .documents = {{documents, documents}},
                                  .out = zeros,
                                  .statistics = zeros.address,
                                  .gradients = {{zeros, view(memory.dq), view(memory.dk), view(memory.dv)}}};
  const plan::ExtentValues values({0, 1, 3, 5});
  int32_t queries[5];
  int32_t keys[5];
  cuda::addAttentionAround(list_, attention, {values, layout, 0}, arena, {queries, keys, 0, 3});
  gpu_->run(list_.take());
  EXPECT_THAT(queries, ::testing::ElementsAre(3, 3, 1, 1, 1));
  EXPECT_THAT(keys, ::testing::ElementsAre(3, 2, 1, 1, 1));
  EXPECT_THAT(memory.dv, ::testing::ElementsAreArray({9, 9, 9, 9, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_F(EmulatorTest, ClearsOnlyItsWords) {
  std::vector<int> words(42, 1);
  cuda::addClear(list_, &words[1], 40 * sizeof(int));
  gpu_->run(list_.take());
  std::vector<int> expected(42);
  expected.front() = expected.back() = 1;
  EXPECT_EQ(words, expected);
}

TEST_F(EmulatorTest, ScalesCanFollowAnFp8Matmul) {
  struct alignas(16) {
    float rowScales[4] = {1, 0.5, 4};
    float columnScales[16] = {1, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0.25};
    uint16_t bias[16] = {toBfloat16(-1)};
    uint16_t sums[4][16] = {};
  } memory;
  for (auto& row : memory.sums) std::ranges::fill(row, toBfloat16(3));
  auto* arena = reinterpret_cast<std::byte*>(&memory);
  const auto operand = [&](const char* name, void* tensor) {
    return plan::Operand{name, {{.base = static_cast<std::byte*>(tensor) - arena}}, {Extent{2}, Extent{3}}};
  };
  const plan::Call call{"scaled_matmul",
                        {operand("a_scales", memory.rowScales), operand("b_scales", memory.columnScales),
                         operand("bias", memory.bias), operand("c", memory.sums)}};
  const plan::ExtentValues values({0, 1, 3, 16});
  const plan::DeviceClass layout{.addresses = {{0}}};
  cuda::addScaling(list_, call, {values, layout, 0}, arena);
  gpu_->run(list_.take());
  for (int i = 0; i < 4 * 16; ++i) {
    const int row = i / 16, column = i % 16;
    const float scaled = 3 * memory.rowScales[row] * memory.columnScales[column] + fromBfloat16(memory.bias[column]);
    EXPECT_EQ(fromBfloat16(memory.sums[row][column]), row < 3 ? scaled : 3) << i;
  }
}

/// Small integers, whose products and sums are exact, among NaNs that a stray read would spread.
struct Matrices {
  Matrices(int64_t batch, int64_t rows, int64_t columns, bool transposed, int64_t padding)
      : layout{.transposed = transposed, .pitch = roundUp(transposed ? columns : rows, 4) + padding} {
    layout.batchStride = roundUp(layout.pitch * (transposed ? rows : columns), 4);
    values.assign(batch * layout.batchStride, std::numeric_limits<float>::quiet_NaN());
    for (int64_t i = 0; i < batch * rows * columns; ++i) {
      at(i / columns / rows, i / columns % rows, i % columns) = static_cast<float>(i * 7919 % 17 - 8);
    }
  }

  float& at(int64_t sample, int64_t row, int64_t column) {
    return values[sample * layout.batchStride +
                  (layout.transposed ? row * layout.pitch + column : column * layout.pitch + row)];
  }

  cuda::GemmShape::Matrix layout;
  std::vector<float> values;
};

TEST_F(EmulatorTest, SmallGemmsAreExactInEveryLayout) {
  for (int bits = 0; bits < 8 * cuda::kGemmVariants; ++bits) {
    for (const auto& [batch, m, n, k] : {std::tuple(1, 32, 32, 16), {2, 37, 10, 150}, {1, 3, 45, 5}, {1, 1, 1, 1}}) {
      const int64_t padding = bits >> 2 & 1;
      Matrices a(batch, m, k, (bits & 1) != 0, padding);
      Matrices b(batch, k, n, (bits & 2) != 0, padding);
      Matrices c(batch, m, n, false, 1);
      Matrices bias(1, m, 1, false, 0);
      cuda::GemmShape shape{batch, m, n, k, a.layout, b.layout, c.layout};
      shape.biasAlignment = bits % 3 == 0 ? 4 : 0;
      shape.relu = bits % 5 < 2;
      shape.accumulate = bits % 7 < 3;
      Matrices expected = c;
      for (int64_t i = 0; i < int64_t{batch} * m * n; ++i) {
        const auto [sample, row, column] = std::tuple(i / n / m, i / n % m, i % n);
        float& sum = expected.at(sample, row, column);
        sum = (shape.accumulate ? sum : 0) + (shape.biasAlignment != 0 ? bias.at(0, row, 0) : 0);
        for (int64_t term = 0; term < k; ++term) sum += a.at(sample, row, term) * b.at(sample, term, column);
        if (shape.relu) sum = std::max(sum, 0.0F);
      }
      ASSERT_TRUE(cuda::isSmallGemm(shape));
      cuda::addGemm(list_, shape, {a.values.data(), b.values.data(), c.values.data(), bias.values.data()}, bits / 8);
      gpu_->run(list_.take());
      ASSERT_THAT(c.values, ::testing::Pointwise(::testing::NanSensitiveFloatEq(), expected.values))
          << shape.key() << "in variant " << bits / 8;
    }
  }
}

}  // namespace
}  // namespace plait::testing
