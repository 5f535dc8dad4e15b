#include "runtime/cuda/kernels/hopper_matmul.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "runtime/cuda/kernels/generated.h"
#include "runtime/plan/epilogue.h"
#include "runtime/plan/ops/grouped_matmul.h"

namespace plait::cuda {
namespace {

using hopper::Grouping;
using hopper::kCluster;

static_assert(hopper::kTileColumns == plan::kEpilogueTileColumns && hopper::kMaxAddends == plan::kMaxAddends &&
              hopper::kBox == plan::kMaxAddendTerms);

/// The tiles that cover the result, in pairs. For grouped rows, at most.
int64_t clustersOfWork(const HopperMatmul& matmul) {
  const bool sideBySide = matmul.variant.grouping == Grouping::Rows;
  const int64_t down = ceilDiv(matmul.m, int64_t{hopper::kTileRows} * (sideBySide ? 1 : kCluster));
  const int64_t across = ceilDiv(matmul.n, int64_t{hopper::kTileColumns} * (sideBySide ? kCluster : 1));
  return (sideBySide ? down + matmul.groups - 1 : down * matmul.groups) * across;
}

hopper::Product productOf(Gpu& gpu, const HopperMatmul& matmul) {
  const auto describe = [&](const HopperMatmul::Matrix& matrix, bool turned, int64_t extent, int64_t k,
                            int64_t groups = 1) {
    return gpu.describeBoxes({.data = matrix.data,
                              .shape = {turned ? extent : k, turned ? k : extent, groups},
                              .strides = {matrix.pitch, groups > 1 ? matrix.groupStride : matrix.pitch}});
  };
  const HopperVariant& variant = matmul.variant;
  const int64_t width = variant.floats ? 4 : 2;
  const int64_t results = variant.grouping == Grouping::Sum ? matmul.groups : 1;
  hopper::Product product{
      .a = describe(matmul.a, variant.turnedA, matmul.m, matmul.k),
      .b = describe(matmul.b, variant.turnedB, matmul.n, matmul.k,
                    variant.grouping == Grouping::Rows ? matmul.groups : 1),
      .cBoxes = gpu.describeBoxes({.data = matmul.c.data,
                                   .floats = variant.floats,
                                   .shape = {matmul.n, matmul.m, results},
                                   .strides = {matmul.c.pitch, results > 1 ? matmul.c.groupStride : matmul.c.pitch}}),
      .c = static_cast<char*>(const_cast<void*>(matmul.c.data)),
      .bias = static_cast<const uint16_t*>(matmul.bias),
      .groupEnds = static_cast<const long long*>(matmul.groupEnds),
      .cPitchBytes = matmul.c.pitch * width,
      .cGroupBytes = matmul.c.groupStride * width,
      .m = static_cast<int>(matmul.m),
      .k = static_cast<int>(matmul.k),
      .groups = static_cast<int>(matmul.groups),
      .n = static_cast<int>(matmul.n),
      .relu = matmul.relu ? 1 : 0,
      .accumulate = matmul.accumulate ? 1 : 0};
  for (const auto& [a, b, firstColumn, n, k] : matmul.addends) {
    product.addends[product.addendCount++] = {describe(a, variant.turnedA, matmul.m, k),
                                              describe(b, variant.turnedB, n, k), static_cast<int>(firstColumn),
                                              static_cast<int>(firstColumn + n), static_cast<int>(k)};
  }
  return product;
}

void launchHopper(LaunchList& list, const KernelCode& code, const HopperMatmul& matmul, const hopper::Product& product,
                  std::span<const int64_t> epilogue) {
  // Even an empty struct of arguments takes room.
  std::vector<std::byte> argument(
      roundUp(sizeof product + std::max<int64_t>(epilogue.size_bytes(), 1), alignof(hopper::Product)));
  std::memcpy(argument.data(), &product, sizeof product);
  std::ranges::copy(std::as_bytes(epilogue), argument.begin() + sizeof product);
  const int64_t work = clustersOfWork(matmul);
  const int64_t clusters = std::min(work, std::max<int64_t>(list.multiprocessors() / kCluster, 1));
  list.launch(code, clusters * kCluster, argument, kCluster);
}

HopperVariant variantOf(const plan::Matmul& op) {
  return {.turnedA = op.a.strides[2] != plan::Extent::One,
          .turnedB = op.b.strides[2] == plan::Extent::One,
          .floats = op.c.address.dtype == DType::F32,
          .bias = op.bias || op.relu,
          .addends = op.c.address.dtype == DType::BF16 && op.accumulate == plan::Accumulate::Always};
}

/// Nothing unless it is one bf16 matmul whose result has dense rows. It need not fit.
std::optional<HopperMatmul> bindMatmul(const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto op = plan::Matmul::of(call);
  if (frame[op.batch] != 1 || op.a.address.dtype != DType::BF16 || op.c.strides[2] != plan::Extent::One)
    return std::nullopt;
  const auto matrix = [&](const plan::View& view) -> HopperMatmul::Matrix {
    return {arena + frame.offset(view.address), frame[view.strides[view.strides[2] == plan::Extent::One ? 1 : 2]]};
  };
  return HopperMatmul{.variant = variantOf(op),
                      .m = frame[op.m],
                      .n = frame[op.n],
                      .k = frame[op.k],
                      .a = matrix(op.a),
                      .b = matrix(op.b),
                      .c = matrix(op.c),
                      .bias = op.bias ? arena + frame.offset(*op.bias) : nullptr,
                      .relu = op.relu,
                      .accumulate = frame.adds(op.accumulate)};
}

HopperVariant variantOf(const plan::GroupedMatmul& op) {
  if (op.grouped == plan::GroupedMatmul::Grouped::Sum)
    return {.turnedA = true, .turnedB = true, .floats = true, .grouping = Grouping::Sum};
  return {.turnedB = op.b.strides[2] == plan::Extent::One, .grouping = Grouping::Rows};
}

}  // namespace

bool prefersHopper(MatmulKernels kernels, double flops) {
  constexpr double kMinFlops = 4e9;
  return kernels == MatmulKernels::Own || (kernels == MatmulKernels::Fastest && flops >= kMinFlops);
}

std::optional<HopperMatmul> HopperMatmul::of(const Chain& chain, const exec::Frame& frame, std::byte* arena) {
  std::optional<HopperMatmul> sum = bindMatmul(*chain.matmul, frame, arena);
  if (!sum || sum->variant.floats || std::ssize(chain.addends) > hopper::kMaxAddends) return std::nullopt;
  for (const auto& [call, firstColumn] : chain.addends) {
    const std::optional<HopperMatmul> thin = bindMatmul(*call, frame, arena);
    if (!thin || !thin->fits() || thin->k > hopper::kBox || thin->variant.bias ||
        thin->variant.turnedA != sum->variant.turnedA || thin->variant.turnedB != sum->variant.turnedB)
      return std::nullopt;
    sum->addends.push_back({thin->a, thin->b, firstColumn, thin->n, thin->k});
    sum->accumulate = false;
  }
  return sum->fits() ? sum : std::nullopt;
}

std::optional<HopperMatmul> HopperMatmul::ofGrouped(const plan::Call& call, const exec::Frame& frame,
                                                    std::byte* arena) {
  const auto op = plan::GroupedMatmul::of(call);
  const auto start = [&](const plan::View& view) { return arena + frame.offset(view.address); };
  HopperMatmul matmul{.variant = variantOf(op),
                      .m = frame[op.m],
                      .n = frame[op.n],
                      .k = frame[op.k],
                      .a = {start(op.a), frame[op.a.strides[0]]},
                      .accumulate = frame.adds(op.accumulate),
                      .groups = frame[op.groups],
                      .groupEnds = arena + frame.offset(op.offsets)};
  if (matmul.variant.grouping == Grouping::Sum) {
    matmul.b = {start(op.b), frame[op.b.strides[0]]};
    matmul.c = {start(op.c), matmul.n, matmul.m * matmul.n};
  } else {
    matmul.b = {start(op.b), frame[op.b.strides[matmul.variant.turnedB ? 1 : 2]], frame[op.b.strides[0]]};
    matmul.c = {start(op.c), frame[op.c.strides[0]]};
  }
  return op.a.address.dtype == DType::BF16 && matmul.fits() ? std::optional(matmul) : std::nullopt;
}

std::optional<HopperMatmul> HopperMatmul::of(const GemmShape& shape, const GemmPointers& pointers) {
  // In cuBLAS's column-major terms, everything is transposed.
  const bool hasBias = shape.biasAlignment != 0;
  const HopperMatmul matmul{.variant = {.turnedA = shape.b.transposed,
                                        .turnedB = !shape.a.transposed,
                                        .floats = shape.outputType == DType::F32,
                                        .bias = hasBias || shape.relu},
                            .m = shape.n,
                            .n = shape.m,
                            .k = shape.k,
                            .a = {pointers.b, shape.b.pitch},
                            .b = {pointers.a, shape.a.pitch},
                            .c = {pointers.c, shape.c.pitch},
                            .bias = hasBias ? pointers.bias : nullptr,
                            .relu = shape.relu,
                            .accumulate = shape.accumulate};
  const bool aligned = std::min({shape.a.alignment, shape.b.alignment, shape.c.alignment}) >= 16 &&
                       (!hasBias || shape.biasAlignment >= 4);
  const bool suits = shape.batch == 1 && shape.inputType == DType::BF16 && !shape.c.transposed && aligned;
  return suits && matmul.fits() ? std::optional(matmul) : std::nullopt;
}

bool HopperMatmul::fits() const {
  const auto aligned = [](const Matrix& matrix, int64_t width) {
    return matrix.pitch > 0 &&
           (reinterpret_cast<uintptr_t>(matrix.data) | (matrix.pitch | matrix.groupStride) * width) % 16 == 0;
  };
  // The kernel counts rows, columns and tiles in 32 bits, and its tiles overhang.
  constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max() / 2;
  const auto [least, most] = std::minmax({m, n, k, groups});
  return least > 0 && most <= kMaxCount && groups <= hopper::kMaxGroups && clustersOfWork(*this) <= kMaxCount / 16 &&
         aligned(a, 2) && aligned(b, 2) && aligned(c, variant.floats ? 4 : 2) &&
         reinterpret_cast<uintptr_t>(bias) % 4 == 0 && (variant.floats ? !variant.bias : !accumulate);
}

double HopperMatmul::utilization(int64_t multiprocessors) const {
  const int64_t clusters = std::max<int64_t>(multiprocessors / kCluster, 1);
  const int64_t tiles = roundUp(clustersOfWork(*this), clusters) * kCluster;
  return static_cast<double>(m * n) / static_cast<double>(tiles * hopper::kTileRows * hopper::kTileColumns);
}

KernelCode hopperKernel(const HopperVariant& variant, const plan::CudaKernel* epilogue, std::string_view prelude) {
  constexpr const char* kName = "plait_hopperMatmul";
  std::string source = fmt::format(
      R"(#if __CUDA_ARCH__ == 900
{}#include <hopper_matmul.cuh>
namespace hopper = ::plait::cuda::hopper;
using Variant = hopper::Variant<{}, {}, {}, {}, hopper::Grouping({}), {}, {}>;
extern "C" __global__ void __launch_bounds__({}, 1) {}(const __grid_constant__ hopper::Parameters<Variant> all) {{
  hopper::matmul(all);
}}
#endif
)",
      epilogue != nullptr ? epilogue->source : "", variant.turnedA, variant.turnedB, variant.floats, variant.bias,
      static_cast<int>(variant.grouping), variant.addends, epilogue != nullptr ? "Epilogue" : "hopper::NoEpilogue",
      hopper::kThreads, kName);
  return {std::move(source), kName, hopper::kThreads, hopper::kSharedBytes, prelude};
}

std::vector<KernelCode> likelyHopperKernels(const plan::Plan& plan, const plan::Call& call) {
  const auto kernelsFor = [&](const auto& op) -> std::vector<KernelCode> {
    const auto bound = [&](plan::Extent extent) { return static_cast<double>(plan.extents[extent].upperBound); };
    if (op.a.address.dtype != DType::BF16 ||
        !prefersHopper(MatmulKernels::Fastest, 2 * bound(op.m) * bound(op.n) * bound(op.k)))
      return {};
    std::vector kernels{hopperKernel(variantOf(op))};
    if (const plan::CudaKernel* epilogue = epilogueCodeOf(plan, call))
      kernels.push_back(hopperKernel(variantOf(op), epilogue, plan.cudaPrelude));
    return kernels;
  };
  if (call.op == "matmul") return kernelsFor(plan::Matmul::of(call));
  if (call.op == "grouped_matmul" || call.op == "grouped_weight_grad") return kernelsFor(plan::GroupedMatmul::of(call));
  return {};
}

void addHopperMatmul(LaunchList& list, const HopperMatmul& matmul) {
  launchHopper(list, hopperKernel(matmul.variant), matmul, productOf(list.gpu(), matmul), {});
}

void addHopperMatmul(LaunchList& list, const HopperMatmul& matmul, const plan::Plan& plan, const Chain& chain,
                     const exec::Frame& frame, std::byte* arena) {
  if (chain.epilogue == nullptr) return addHopperMatmul(list, matmul);
  const plan::CudaLaunch& launch = chain.code->launch;
  hopper::Product product = productOf(list.gpu(), matmul);
  product.n /= static_cast<int>(plan::kEpilogueTileColumns / launch.columnsPerBlock);
  if (chain.matmul->flag("temporary")) product.c = nullptr;
  const int64_t teams = ceilDiv(matmul.m, hopper::kTileRows) * hopper::kFinishingWarps;
  std::byte* records = list.scratch(teams * ceilDiv(product.n, launch.columnsPerBlock) * launch.recordBytes);
  product.records = reinterpret_cast<char*>(records);
  const std::vector<int64_t> words =
      argumentsOf(*chain.epilogue, launch, frame, arena, {.records = records, .teams = teams});
  const KernelCode code = hopperKernel(matmul.variant, chain.code, plan.cudaPrelude);
  launchHopper(list, code, matmul, product, words);
  addFinish(list, code, launch, product.n, words);
}

}  // namespace plait::cuda
