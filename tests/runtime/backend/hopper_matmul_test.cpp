// Matmuls that a GPU of compute capability 9.0 gives to Plait's own kernel: rows start at multiples of 16 bytes.
#include "runtime/cuda/kernels/hopper_matmul.h"

#include "codegen/cuda/generate.h"
#include "tests/runtime/backend/backend_test.h"
#include "tests/runtime/backend/kernel_builder.h"

namespace plait::testing {
namespace {

using plan::Accumulate;
using plan::DType;
using plan::Opcode;

/// As [1, rows, columns].
plan::View matrix(Rig& rig, DType dtype, int64_t rows, int64_t columns, bool turned, const Fill& fill) {
  const int64_t pitch = roundUp(turned ? rows : columns, 8);
  const plan::Address address = rig.buffer("matrix", dtype, pitch * (turned ? columns : rows), fill);
  const plan::Extent step = rig.constant(pitch);
  return {address, {plan::Extent::Zero, turned ? plan::Extent::One : step, turned ? step : plan::Extent::One}};
}

plan::Matmul matmulOf(Rig& rig, const Shape& mnk, bool turnedA = false, bool turnedB = false,
                      DType result = DType::BF16, Accumulate accumulate = Accumulate::Never) {
  rig.matmuls = MatmulKernels::Own;
  rig.begin("matmul " + describe(mnk) + " to " + describe(result) + (turnedA ? ", a turned" : "") +
            (turnedB ? ", b turned" : ""));
  return {.m = rig.constant(mnk[0]),
          .n = rig.constant(mnk[1]),
          .k = rig.constant(mnk[2]),
          .a = matrix(rig, DType::BF16, mnk[0], mnk[2], turnedA, uniform()),
          .b = matrix(rig, DType::BF16, mnk[2], mnk[1], !turnedB, uniform()),
          .c = matrix(rig, result, mnk[0], mnk[1], false, accumulate == Accumulate::Always ? uniform() : Fill{}),
          .accumulate = accumulate};
}

void addWithEpilogue(Rig& rig, const plan::Matmul& matmul, bool temporary) {
  plan::Call call = matmul.call();
  call.attributes.insert(call.attributes.end(), {{"epilogue", int64_t{1}}, {"temporary", int64_t{temporary}}});
  rig.add(call);
}

/// The product's columns from `first` on, for a kernel of rank 2.
plan::View columnsOf(Rig& rig, const plan::Matmul& matmul, int64_t first = 0) {
  plan::View view{matmul.c.address, {matmul.c.strides[1], plan::Extent::One}};
  view.address.offset = rig.constant(first);
  return view;
}

/// For each chain that the plan announces, whether the GPU may run it as one launch.
std::vector<bool> fusable(const Rig& rig) {
  plan::Plan plan = rig.plan;
  codegen::generateCudaKernels(plan);
  const exec::Binding binding = exec::bind(plan, plan.entries[0], rig.sizes, std::vector{0});
  std::vector<bool> answers;
  std::vector<const plan::Operation*> operations;
  for (const exec::Command& command : binding.commands) {
    const auto* compute = std::get_if<exec::Compute>(&command.work);
    if (compute == nullptr || cuda::announcesNext(*operations.emplace_back(compute->operation))) continue;
    const std::optional<cuda::Chain> chain = cuda::Chain::of(plan, operations, compute->frame);
    alignas(16) std::byte arena{};  // Only its address is used.
    answers.push_back(chain && cuda::HopperMatmul::of(*chain, compute->frame, &arena));
    operations.clear();
  }
  return answers;
}

TEST_P(BackendTest, MatmulLayoutsForHopper) {
  Rig rig;
  for (int bits = 0; bits < 8; ++bits) {
    for (const Shape& mnk : {Shape{131, 261, 67}, Shape{3, 5, 2}})
      rig.add(matmulOf(rig, mnk, (bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0 ? DType::F32 : DType::BF16).call());
  }
  rig.add(matmulOf(rig, {17, 9, 700}).call());
  // More tiles than a GPU has multiprocessors, in more than one band.
  rig.add(matmulOf(rig, {18000, 3, 2}).call());
  check(rig);
}

TEST_P(BackendTest, MatmulForHopperAddsBiasOrAccumulates) {
  Rig rig({groupOf(1, 1, {0})}, 2);
  for (const bool relu : {false, true}) {
    plan::Matmul matmul = matmulOf(rig, {130, 259, 5});
    matmul.bias = rig.buffer("bias", DType::BF16, 259, uniform());
    matmul.relu = relu;
    rig.add(matmul.call());
  }
  for (const Accumulate accumulate : {Accumulate::AfterFirstMicrobatch, Accumulate::Always})
    rig.add(matmulOf(rig, {130, 259, 5}, true, true, DType::F32, accumulate).call());
  check(rig);
}

constexpr int64_t kEpilogueRows = 261;

TEST_P(BackendTest, MatmulEpilogues) {
  using Mode = KernelBuilder::Mode;
  Rig rig;
  {
    const plan::Matmul matmul = matmulOf(rig, {kEpilogueRows, 264, 9});
    addWithEpilogue(rig, matmul, false);
    KernelBuilder k(rig, "flat, with random numbers", {{kEpilogueRows * 264}});
    const int32_t noise = k(Opcode::Random, k.integer(7), k.integer(3), k.index(0));
    k.store(k(Opcode::Mul, k.load({matmul.c.address, {plan::Extent::One}}), noise), Mode::Element, DType::BF16);
    k.add();
  }
  {
    const plan::Matmul matmul = matmulOf(rig, {kEpilogueRows, 259, 9}, false, true);
    addWithEpilogue(rig, matmul, true);
    KernelBuilder k(rig, "in place, with column sums", {{kEpilogueRows, 259}});
    const int32_t product = k.load(columnsOf(rig, matmul));
    const int32_t scaled = k(Opcode::Mul, product, k.load(DType::BF16, uniform()));
    const int32_t shifted = k(Opcode::Add, scaled, k.load(DType::F32, uniform(), k.rowAxes()));
    k.overwrite(product, shifted);
    k.store(scaled, Mode::ColumnSum);
    k.store(shifted, Mode::ColumnSum);
    k.add();
  }
  {
    const plan::Matmul matmul = matmulOf(rig, {kEpilogueRows, 272, 9});
    addWithEpilogue(rig, matmul, false);
    KernelBuilder k(rig, "two halves", {{kEpilogueRows, 136}});
    const int32_t gated = k(Opcode::Mul, k.load(columnsOf(rig, matmul)), k.load(columnsOf(rig, matmul, 136)));
    k.store(k(Opcode::Add, gated, k.load(DType::F32, uniform(), k.columnAxis())));
    k.store(gated, Mode::ColumnSum);
    k.add();
  }
  check(rig);
  EXPECT_EQ(fusable(rig), std::vector(3, true));
}

TEST_P(BackendTest, MatmulAddends) {
  Rig rig;
  for (const bool turnedB : {false, true}) {
    plan::Matmul sum = matmulOf(rig, {131, 528, 70}, false, turnedB);
    sum.accumulate = Accumulate::Always;
    for (int64_t first = 0; const auto& [n, k] : {std::pair{264, 3}, {8, 64}, {256, 17}}) {
      plan::Matmul thin = matmulOf(rig, {131, n, k}, false, turnedB);
      thin.c = sum.c;
      thin.c.address.offset = rig.constant(std::exchange(first, first + n));
      plan::Call call = thin.call();
      call.attributes.push_back({"addend", int64_t{1}});
      rig.add(call);
    }
    if (turnedB) {
      rig.add(sum.call());
      continue;
    }
    addWithEpilogue(rig, sum, false);
    KernelBuilder k(rig, "two halves", {{131, 264}});
    k.store(k(Opcode::Add, k.load(columnsOf(rig, sum)), k.load(columnsOf(rig, sum, 264))));
    k.add();
  }
  check(rig);
  EXPECT_EQ(fusable(rig), std::vector(2, true));
}

TEST(Epilogues, MustNotChangeWhatTheTwoInstructionsDo) {
  Rig rig;
  {
    const plan::Matmul matmul = matmulOf(rig, {16, 16, 16});
    addWithEpilogue(rig, matmul, false);
    KernelBuilder k(rig, "over the matmul's operand", {{16, 16}});
    k.store(k.load(columnsOf(rig, matmul)), {matmul.a.address, {matmul.a.strides[1], plan::Extent::One}});
    k.add();
  }
  {
    const plan::Matmul matmul = matmulOf(rig, {16, 16, 3});
    addWithEpilogue(rig, matmul, false);
    KernelBuilder k(rig, "transposed", {{16, 16}});
    k.store(k.load({matmul.c.address, {plan::Extent::One, matmul.c.strides[1]}}));
    k.add();
  }
  rig.finish();
  EXPECT_EQ(fusable(rig), std::vector(2, false));
}

}  // namespace
}  // namespace plait::testing
