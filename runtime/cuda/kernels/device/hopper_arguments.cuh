// What the host and the Hopper matmul (hopper_matmul.cuh) agree on.
#pragma once

namespace plait::cuda::hopper {

constexpr int kTileRows = 128;
constexpr int kTileColumns = 256;
/// The copy engine moves square boxes of this many bf16 elements a side. A tile advances by one along the sum.
constexpr int kBox = 64;
/// The blocks of a cluster work on neighbouring tiles. Each fetches half of the operand that they share, for both.
constexpr int kCluster = 2;
constexpr int kThreads = 384;
constexpr int kFinishingWarps = 3;
constexpr int kMaxGroups = 512;
constexpr int kMaxAddends = 3;
constexpr int kSharedBytes = 227 << 10;

/// Groups are runs of consecutive rows, whose ends are on the device. A group's rows need not fill two tiles, so under
/// `Rows` a cluster's tiles lie side by side, and else one above the other.
enum class Grouping : unsigned char {
  None,
  Rows,  ///< c[row, n] = a[row, k] b[group, k, n]
  Sum,   ///< c[group, m, n] = a[m, row] b[row, n]
};

/// A `CUtensorMap`. Its boxes are `kBox` swizzled rows of 128 bytes. A matmul's axes are (dense, other, group).
struct alignas(64) TensorMap {
  unsigned long long words[16];
};

/// A product of at most `kBox` terms that is added to some of the columns.
struct Addend {
  TensorMap a, b;
  int column, columnEnd, k;
};

struct Product {
  TensorMap a, b, cBoxes;
  char* c;  ///< Null if only the epilogue needs the product.
  const unsigned short* bias;
  const long long* groupEnds;
  char* records;  ///< For each tile and finishing warp, its part of the epilogue's column sums.
  long long cPitchBytes, cGroupBytes;
  int m, k, groups;
  int n;  ///< Of one slice, if the epilogue reads two.
  int relu, accumulate;
  int addendCount;
  Addend addends[kMaxAddends];
};

}  // namespace plait::cuda::hopper
