// Limits on models and strategies, far above real use. docs/model-format.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plait::frontend {

inline constexpr size_t kMaxLayers = 200'000;  ///< Layers and module calls, after expansion.
inline constexpr size_t kMaxCallDepth = 64;
inline constexpr size_t kMaxNameLength = 1024;  ///< Also of a path, a pattern and a size expression.
inline constexpr size_t kMaxSizes = 1024;
inline constexpr size_t kMaxEntries = 256;
inline constexpr size_t kMaxParameterGroups = 4096;
inline constexpr int64_t kMaxNewtonSchulzSteps = 99;
inline constexpr size_t kMaxOperands = 4096;
inline constexpr size_t kMaxModelRank = 8;
inline constexpr int64_t kMaxModelElements = int64_t{1} << 44;  ///< Of one tensor.
inline constexpr size_t kMaxTerms = 64;  ///< Of an expression in batch axes and variable sizes, multiplied out.
inline constexpr int64_t kMaxRopeAngles = 1 << 25;
inline constexpr int64_t kMaxRecurrentSteps = 4096;  ///< Over all layers of one recurrent op.
inline constexpr double kMaxScaleFactor = 1 << 16;
inline constexpr int64_t kMaxDefault = int64_t{1} << 53;  ///< Of an integer input. It is kept as a double.
inline constexpr double kMaxBucketMb = 1 << 20;
inline constexpr int64_t kMaxDevices = 65'536;
inline constexpr int64_t kMaxMicrobatches = 4096;
inline constexpr int64_t kMaxVirtualStages = 256;
inline constexpr int64_t kMaxTpChunks = 16;
inline constexpr int64_t kMaxLossChunks = 64;

}  // namespace plait::frontend
