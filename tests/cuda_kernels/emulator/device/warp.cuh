// Stands in for runtime/cuda/kernels/device/warp.cuh, with the layouts of NVIDIA's PTX manual.
#pragma once

#include <hardware.cuh>

DEVICE unsigned vote(bool yes) {
  const unsigned long long* all = SELF.exchange(yes);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(all[lane]) << lane;
  return bits;
}

DEVICE int lowestBit(unsigned bits) { return __builtin_ctz(bits); }
DEVICE int countBits(unsigned bits) { return __builtin_popcount(bits); }

template <bool kTransposed>
DEVICE void loadMatrices(unsigned (&matrices)[4], const void* row) {
  expectAligned(row, 16);
  const unsigned long long* rows = SELF.exchange(reinterpret_cast<unsigned long long>(row));
  const int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix) {
    matrices[matrix] = 0;
    for (int half = 0; half < 2; ++half) {
      const int i = lane / 4, j = lane % 4 * 2 + half;
      const auto* line = reinterpret_cast<const unsigned short*>(rows[matrix * 8 + (kTransposed ? j : i)]);
      matrices[matrix] |= unsigned(line[kTransposed ? i : j]) << half * 16;
    }
  }
}

DEVICE unsigned roundToTf32(unsigned bits) {
  return asFloat(bits) != asFloat(bits) ? 0x7fffe000u : (bits + 0x1000) & 0xffffe000u;
}

template <class T = unsigned short>
DEVICE void multiplyAdd(float* upper, float* lower, const unsigned (&a)[4], unsigned bLeft, unsigned bRight) {
  struct Registers {
    float a[4][2], b[2][2];
  } own;
  for (int r = 0; r < 6; ++r) {
    const unsigned pair = r < 4 ? a[r] : r == 4 ? bLeft : bRight;
    float* values = r < 4 ? own.a[r] : own.b[r - 4];
    if constexpr (sizeof(T) == 4) {
      values[0] = asFloat(pair & 0xffffe000u), values[1] = 0;
    } else {
      values[0] = asFloat(pair << 16), values[1] = asFloat(pair & 0xffff0000u);
    }
  }
  const auto* lanes = reinterpret_cast<Registers* const*>(SELF.exchange(reinterpret_cast<unsigned long long>(&own)));
  const int lane = threadIdx.x % 32;
  for (int quarter = 0; quarter < 4; ++quarter) {
    const Registers& row = *lanes[lane / 4 * 4 + quarter];
    for (int e = 0; e < 2; ++e) {
      const auto& b = lanes[(lane % 4 * 2 + e) * 4 + quarter]->b;
      upper[e] += row.a[0][0] * b[0][0] + row.a[0][1] * b[0][1] + row.a[2][0] * b[1][0] + row.a[2][1] * b[1][1];
      lower[e] += row.a[1][0] * b[0][0] + row.a[1][1] * b[0][1] + row.a[3][0] * b[1][0] + row.a[3][1] * b[1][1];
    }
  }
  syncWarp();  // Others still read `own`.
}
