// Attention on Plait's own kernels. Its statistics are natural logarithms of sums of exponentials, as cuDNN's are.
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "runtime/cuda/kernels/device/arguments.cuh"
#include "runtime/cuda/kernels/hopper_attention.h"
#include "runtime/cuda/kernels/operations.h"
#include "support/rounding.h"

namespace plait::cuda {
namespace {

using device::kAttentionTile;

enum class AttentionPass : uint8_t { Forward, QueryGradients, KeyGradients };

/// What a kernel's code depends on.
struct AttentionVariant {
  plan::DType dtype;
  int64_t size;  ///< The larger of the keys' and the values' head size.
  bool onTensorCores;
  unsigned options = 0;
};

struct TiledKernel {
  KernelCode code;
  int64_t slices;  ///< The blocks that share a tile's features.
};

TiledKernel tiledKernel(const AttentionVariant& variant, AttentionPass pass) {
  constexpr const char* kFunctions[] = {"attend", "queryGradients", "keyGradients"};
  const auto kernel = [&](const std::string& tiles, int64_t slice, int64_t threads, int64_t sharedBytes,
                          int64_t resident) {
    const std::string function =
        fmt::format("attentionTiles<{}<{}, {}>>", kFunctions[static_cast<int>(pass)], tiles, variant.options);
    return TiledKernel{handWritten("attention.cuh", function, "AttentionArguments", threads, sharedBytes, resident),
                       ceilDiv(variant.size, slice)};
  };
  if (!variant.onTensorCores) {
    using device::kPlainTilePad;
    const int64_t slice = std::clamp<int64_t>(std::bit_ceil<uint64_t>(variant.size), 16, 128);
    const int64_t floats = kAttentionTile * (2 * (slice + kPlainTilePad) + kAttentionTile + kPlainTilePad);
    return kernel(fmt::format("PlainTiles<{}, {}>", plan::cudaTypeOf(variant.dtype), slice), slice,
                  device::kPlainTileThreads, floats * plan::byteWidth(plan::DType::F32),
                  slice <= 64 && pass != AttentionPass::KeyGradients ? 2 : 1);
  }
  const int64_t size = roundUp(variant.size, 32);
  // Registers hold 256 features of results for each row, and the keys have two results.
  const int64_t slice = pass == AttentionPass::KeyGradients && size > 128 ? size / 2 : size;
  const auto sharedBytes = [&](int64_t columns) {
    const int64_t rows = int64_t{kAttentionTile} * (pass == AttentionPass::Forward ? 1 : 2) + 4 * columns;
    return rows * (size * plan::byteWidth(variant.dtype) + device::kTensorTilePadBytes);
  };
  constexpr int64_t kSharedBytesOfAnyGpu = 99 << 10;
  const bool tf32 = variant.dtype == plan::DType::F32;
  int64_t columns = pass == AttentionPass::Forward && !tf32 ? 64 : 32;
  while (sharedBytes(columns) > kSharedBytesOfAnyGpu) columns /= 2;
  return kernel(fmt::format("{}<{}, {}, {}>", tf32 ? "Tf32Tiles" : "TensorTiles", size, slice, columns), slice,
                device::kTensorTileThreads, sharedBytes(columns),
                size > 64                                     ? 1
                : tf32 && pass == AttentionPass::KeyGradients ? 2
                                                              : 3);
}

std::vector<AttentionPass> passesOf(bool backward) {
  if (backward) return {AttentionPass::QueryGradients, AttentionPass::KeyGradients};
  return {AttentionPass::Forward};
}

std::vector<KernelCode> attentionKernels(const AttentionVariant& variant, bool backward) {
  std::vector<KernelCode> kernels;
  for (const AttentionPass pass : passesOf(backward)) kernels.push_back(tiledKernel(variant, pass).code);
  return kernels;
}

/// `aligned` says that all rows of its tensors start at multiples of 16 bytes.
AttentionVariant variantOf(const plan::Attention& attention, bool aligned) {
  const plan::DType dtype = attention.q.address.dtype;
  const int64_t size = std::max(attention.headSize, attention.valueSize);
  const int64_t width = plan::byteWidth(dtype);
  const bool headsFit = (attention.headSize | attention.valueSize) * width % 16 == 0 && size * width <= 512;
  return {dtype, size, (dtype == plan::DType::BF16 || attention.tf32) && aligned && headsFit,
          (attention.softCap != 0 ? device::kWithCap : 0U) | (attention.bias ? device::kWithBias : 0U) |
              (attention.seeds ? device::kWithDropout : 0U)};
}

device::AttentionArguments argumentsOf(const plan::Attention& attention, const exec::Frame& frame, std::byte* arena) {
  const auto sequences = [&](const plan::View& view) {
    return device::Sequences{arena + frame.offset(view.address), frame[view.strides[0]], frame[view.strides[1]]};
  };
  const auto floats = [&](const plan::Address& at) { return reinterpret_cast<float*>(arena + frame.offset(at)); };
  const plan::Attention::Band band = attention.band(frame.values());
  device::AttentionArguments a{.batch = frame[attention.batch],
                               .queries = frame[attention.queries],
                               .keys = frame[attention.keys],
                               .heads = frame[attention.heads],
                               .kvHeads = attention.kvHeads(frame.values()),
                               .firstHead = frame[attention.firstHead],
                               .headsPerKv = attention.headsPerKv,
                               .headSize = attention.headSize,
                               .valueSize = attention.valueSize,
                               .before = band.before,
                               .after = band.after,
                               .scale = static_cast<float>(attention.scale),
                               .softCap = static_cast<float>(attention.softCap),
                               .keptScale = attention.keptScale(),
                               .droppedBelow = attention.droppedBelow(),
                               .q = sequences(attention.q),
                               .k = sequences(attention.k),
                               .v = sequences(attention.v),
                               .out = sequences(attention.out),
                               .statistics = floats(attention.statistics)};
  if (attention.mask) {
    a.mask = sequences(*attention.mask);
    a.maskType = storedAs(attention.mask->address.dtype);
  }
  if (attention.documents) {
    a.queryDocuments = sequences(attention.documents->ofQueries);
    a.keyDocuments = sequences(attention.documents->ofKeys);
  }
  if (attention.bias) a.bias = floats(attention.bias->view.address);
  std::ranges::copy(attention.biasStrides(frame.values()), a.biasStrides);
  if (attention.seeds) a.seeds = reinterpret_cast<const device::Count*>(arena + frame.offset(*attention.seeds));
  if (const auto& gradients = attention.gradients) {
    a.dOut = sequences(gradients->dOut);
    a.dq = sequences(gradients->dq);
    a.dk = sequences(gradients->dk);
    a.dv = sequences(gradients->dv);
    if (gradients->dBias) a.dBias = floats(*gradients->dBias);
  }
  return a;
}

bool rowsAreAligned(const device::AttentionArguments& a, plan::DType dtype) {
  return std::ranges::all_of(std::array{a.q, a.k, a.v, a.out, a.dOut, a.dq, a.dk, a.dv}, [&](const auto& tensor) {
    return reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 &&
           (tensor.batchStride | tensor.positionStride) * plan::byteWidth(dtype) % 16 == 0;
  });
}

std::vector<KernelCode> likelyAttentionKernels(const plan::Call& call, const plan::ExtentTable& extents) {
  const auto attention = plan::Attention::of(call);
  const bool surveyed = attention.hidesByData();
  const bool fixedLengths = extents.asConstant(attention.queries) && extents.asConstant(attention.keys);
  std::vector<KernelCode> kernels = likelyHopperAttentionKernels(attention, extents);
  if (suitsCudnn(attention) && !surveyed && fixedLengths) return kernels;
  kernels = joined({kernels, attentionKernels(variantOf(attention, true), attention.gradients.has_value())});
  if (surveyed) kernels.push_back(surveyKernel());
  return kernels;
}

void addAttention(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto attention = plan::Attention::of(call);
  if (list.gpu().isHopper() && isHopperAttention(attention, frame))
    return addHopperAttention(list, attention, argumentsOf(attention, frame, arena));
  addAttentionAround(list, attention, frame, arena, {});
}

}  // namespace

namespace ops {
std::vector<KernelOp> attention() {
  using enum plan::DType;
  constexpr unsigned kAllOptions = device::kWithCap | device::kWithBias | device::kWithDropout;
  const auto samples = [&](bool backward) {
    return joined({{surveyKernel()},
                   attentionKernels({F32, 64, false, kAllOptions}, backward),
                   attentionKernels({F32, 64, true}, backward),
                   attentionKernels({BF16, 128, true}, backward),
                   attentionKernels({BF16, 32, true, kAllOptions}, backward),
                   sampleHopperAttentionKernels(backward)});
  };
  return {{"attention", addAttention, likelyAttentionKernels, samples(false)},
          {"attention_grad", addAttention, likelyAttentionKernels, samples(true)}};
}
}  // namespace ops

KernelCode surveyKernel() {
  return handWritten("attention.cuh", "surveyMasks", "AttentionArguments", device::kSurveyThreads,
                     device::kSurveyThreads);
}

bool suitsCudnn(const plan::Attention& attention) {
  return attention.q.address.dtype == plan::DType::BF16 && attention.headSize % 8 == 0 &&
         attention.valueSize == attention.headSize && attention.scale > 0 && attention.softCap == 0 &&
         !attention.bias && !attention.seeds && (attention.causal || attention.window == 0);
}

void addAttentionAround(LaunchList& list, const plan::Attention& attention, const exec::Frame& frame, std::byte* arena,
                        const LibraryLengths& lengths) {
  device::AttentionArguments a = argumentsOf(attention, frame, arena);
  a.libraryQueries = lengths.queries;
  a.libraryKeys = lengths.keys;
  a.libraryFirstKey = lengths.firstKey;
  a.libraryKeyEnd = lengths.keyEnd;
  a.libraryAlignsEnds = lengths.endsAligned;
  const bool surveyed = attention.hidesByData();
  const int64_t queryTiles = surveyed ? a.batch * ceilDiv(a.queries, kAttentionTile) : 0;
  const int64_t keyTiles = surveyed ? a.batch * ceilDiv(a.keys, kAttentionTile) : 0;
  const int64_t rows = attention.gradients ? a.batch * a.heads * a.queries : 0;
  list.scratch(arrayOf(a.queryTiles, queryTiles), arrayOf(a.keyTiles, keyTiles), arrayOf(a.deltas, rows),
               arrayOf(a.corrections, rows));
  if (surveyed) list.launchWith(surveyKernel(), a.batch, a);
  const AttentionVariant variant = variantOf(attention, rowsAreAligned(a, attention.q.address.dtype));
  for (const AttentionPass pass : passesOf(attention.gradients.has_value())) {
    const TiledKernel kernel = tiledKernel(variant, pass);
    const bool ofKeys = pass == AttentionPass::KeyGradients;
    const int64_t tiles = (ofKeys ? a.kvHeads : a.heads) * ceilDiv(ofKeys ? a.keys : a.queries, kAttentionTile);
    a.places = a.batch * tiles * kernel.slices;
    int64_t blocks = a.places;
    if (lengths.queries != nullptr) {
      // Most often cuDNN leaves nothing to do, and few blocks find that out sooner. An odd number of them deals each
      // both early and late tiles.
      const int64_t resident = list.multiprocessors() * list.gpu().function(kernel.code).blocksPerMultiprocessor;
      blocks = std::min(blocks, std::max<int64_t>(resident - 2, 0) | 1);
    }
    list.launchWith(kernel.code, blocks, a);
  }
}

}  // namespace plait::cuda
