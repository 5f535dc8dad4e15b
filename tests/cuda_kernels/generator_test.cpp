// Which kernels are shared, and how wide their accesses and indices are.
#include <gmock/gmock.h>

#include "codegen/cuda/generate.h"

namespace plait::testing {
namespace {

using plan::Extent;
using ::testing::HasSubstr;

/// A plan of copies from bf16 to bf16, each with a parameter of its own.
class GeneratorTest : public ::testing::Test {
 protected:
  GeneratorTest() {
    plan_.programs.push_back({.rank = 2,
                              .operands = {{plan::DType::BF16, 3}, {plan::DType::BF16, 3}},
                              .nodes = {{.opcode = plan::Opcode::Load}},
                              .stores = {{.operand = 1}}});
    plan_.entries.push_back({.fragments = {{}}});
  }

  void addCopy(int64_t rows, int64_t columns, int64_t pitch, int64_t offset = 0) {
    const auto constant = [&](int64_t value) { return plan_.extents.constant(value); };
    const plan::View view{{.base = 256 * std::ssize(instructions()), .offset = constant(offset)},
                          {constant(pitch), Extent::One}};
    const Extent parameter = constant(2 + std::ssize(instructions()));
    instructions().push_back(
        {plan::Kernel{.parts = {{{constant(rows), constant(columns)}, {view, view}, {parameter}}}}});
  }

  std::vector<plan::Instruction>& instructions() { return plan_.entries[0].fragments[0].instructions; }

  const std::string& sourceOf(size_t instruction) {
    return plan_.cudaKernels.at(std::get<plan::Kernel>(instructions()[instruction].operation).cudaKernel).source;
  }

  plan::Plan plan_;
};

TEST_F(GeneratorTest, LayersShareOneKernel) {
  for (int layer = 0; layer < 24; ++layer) addCopy(4096, 1024, 1024, int64_t{1024} * layer);
  codegen::generateCudaKernels(plan_);
  EXPECT_EQ(plan_.cudaKernels.size(), 1);
}

TEST_F(GeneratorTest, AccessesAreAsWideAsAlignmentIsProved) {
  addCopy(64, 50257, 50264);
  addCopy(64, 50257, 50257);
  addCopy(64, 1024, 1024, 2);
  codegen::generateCudaKernels(plan_);
  EXPECT_THAT(sourceOf(0), HasSubstr("store<8, 8>"));
  EXPECT_THAT(sourceOf(1), HasSubstr("store<1, 1>"));
  EXPECT_THAT(sourceOf(2), HasSubstr("store<2, 2>"));
}

TEST_F(GeneratorTest, IndicesAreNarrowOnlyWhereBoundsAllow) {
  addCopy(8192, 128256, 128256);
  addCopy(32768, 128256, 128256);
  addCopy(4, 8, int64_t{1} << 30);
  codegen::generateCudaKernels(plan_);
  EXPECT_THAT(sourceOf(0), HasSubstr("Index = int"));
  EXPECT_THAT(sourceOf(1), HasSubstr("Index = i64"));
  EXPECT_THAT(sourceOf(2), HasSubstr("Index = i64"));
}

}  // namespace
}  // namespace plait::testing
