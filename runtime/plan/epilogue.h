// An *epilogue* is a kernel that a back end may run in one launch with the matmul before it, on each tile of the
// product while that is still on the chip. Both stay instructions of their own, so a back end may also ignore this.
//
// The matmul's attributes announce it: `epilogue`; `temporary` if nothing else needs the product; and
// `epilogue_kernel`, in `Plan::cudaKernels`. The kernel visits the product point by point. It may instead visit its two
// halves side by side, as a gated activation does: those are its *slices*.
//
// That source follows `Plan::cudaPrelude`, has the finishing kernel if there are column sums, and defines:
//
//   struct Epilogue {
//     static constexpr int kSlices, kColumnSums;
//     using Arguments = ...;  // As in cuda_kernel.h, with some teams for each row of tiles.
//     // Both work on 8 columns of a row. `columns` counts those of one slice.
//     static Fetched fetch(Arguments, row, column, columns);  // Reads the other operands.
//     static void apply(Arguments, row, column, columns, slices, Fetched, float (&sums)[][1][8]);
//   };
//
// `slices[i].at` are four words with the product's bf16 elements. A tile has `CudaLaunch::columnsPerBlock` columns of
// each slice, and its record is the floats of one column sum after another.
//
// Thin matmuls may come before it on the same stream, as LoRA's do, each with the attribute `addend`. They write its
// result's columns from left to right, and it adds to those. One launch can then take them as further terms of its sum.
#pragma once

#include <algorithm>

#include "runtime/plan/instruction.h"

namespace plait::plan {

/// Of all slices together.
constexpr int64_t kEpilogueTileColumns = 256;
constexpr int64_t kMaxEpilogueColumnSums = 2;
constexpr int64_t kMaxAddends = 3;
constexpr int64_t kMaxAddendTerms = 64;

/// Whether a tile of the product is enough for it, and it reads nothing that the data chooses.
inline bool suitsEpilogue(const Program& program) {
  using Mode = Store::Mode;
  const auto isLocal = [](const Node& node) { return !isRowReduction(node.opcode) && node.opcode != Opcode::LoadAt; };
  const auto writesElements = [](const Store& store) { return store.mode == Mode::Element && !store.accumulate; };
  const auto sumsColumns = [&](const Store& store) {
    return store.mode == Mode::ColumnSum && program.rank > 1 && program.nodes[store.node].kind == ValueKind::Float;
  };
  const int64_t sums = std::ranges::count_if(program.stores, sumsColumns);
  return std::ranges::all_of(program.nodes, isLocal) && sums <= kMaxEpilogueColumnSums &&
         sums + std::ranges::count_if(program.stores, writesElements) == std::ssize(program.stores);
}

/// Which slice of `product` an operand of its epilogue reads, or -1.
inline int sliceReadBy(const Program& program, const KernelPart& part, int32_t operand, const Address& product) {
  const Address& address = part.operands[operand].address;
  if (address.slot != product.slot || address.base != product.base ||
      std::ranges::count(program.stores, operand, &Store::operand) > 0)
    return -1;
  return address.offset == product.offset ? 0 : 1;
}

}  // namespace plait::plan
