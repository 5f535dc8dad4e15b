// What all kinds of kernel print alike: arguments, addresses and accesses.
//
// Names in generated code, where J numbers an axis, operand, node or store:
//   nJ  an extent      iJ  the position on a row axis    c  a vector's first column    e  an element of the vector
//   pJ  a pointer      xJ  what was fetched from it      yJ what is stored through it
//   vJ  a value        rJ  a row reduction under way     sJ a sum over rows under way
//   k   a thread's vector    inJ  what was read from an operand    wJ  what a node makes once a vector
//   firstJ  a counting value in column c    keptJ  a value kept for a later pass    inverseJ  its reciprocal
//   nextJ   the next row's fetch            cacheJ a row in shared memory
#pragma once

#include <string>
#include <string_view>

#include "codegen/cuda/mapping.h"
#include "codegen/cuda/source_writer.h"

namespace plait::codegen::cuda {

/// The elements that a thread works on: `count`, an expression, of `width` from column `c`.
struct VectorShape {
  int64_t width = 1;
  std::string count = "1";

  bool full() const { return count == std::to_string(width); }
};

struct Printer {
  const plan::Program& program;
  const KernelFacts& facts;
  Analysis analysis;
  Mapping mapping;
  SourceWriter out;
  plan::CudaLaunch launch;

  int32_t columnAxis() const { return program.rank - 1; }
  const char* storedType(int64_t operand) const;
  const char* valueType(int32_t node) const;

  /// The include, the `Arguments` struct and the `Index` type.
  void printHeader();
  /// Opens a kernel, and declares the extents and pointers.
  void openKernel(const char* name, int64_t threads);
  /// With `limited`, axis 0 ends at the program's row limit.
  void printOperands(bool limited);
  /// Declares the positions on the row axes, given an expression for the row's number.
  void printPositions(std::string_view row);
  std::string rowCount() const;

  /// A vector at `c` that ends with the row.
  VectorShape rowVector() const;
  std::string stride(int64_t operand, int32_t axis) const;
  std::string rowAddress(int64_t operand) const;
  /// At column `c`.
  std::string address(int64_t operand) const;
  /// How many elements one access of a contiguous operand moves.
  int64_t chunk(int64_t operand, int64_t width, int64_t alignment) const;
  /// The operand's elements, as a `Vector`; for a store that accumulates, zeros on the first micro-batch.
  std::string load(int64_t operand, const VectorShape& shape) const;
  void printStore(int64_t operand, const VectorShape& shape);
  /// Whether a store adds to its operand, as an expression.
  static const char* adds(const plan::Store& store) { return store.accumulate ? "a.accumulate != 0" : "false"; }
};

// The kinds of kernel. Each prints the source and completes the launch.
void printFlatKernel(Printer& printer);
void printMultiTensorKernel(Printer& printer);
void printPersistentKernel(Printer& printer);
void printLoopedKernel(Printer& printer);

/// How an epilogue reads the product before it.
struct EpilogueInputs {
  int slices = 1;
  std::vector<int> sliceOf;  ///< By operand; -1 for one that is read from memory.

  auto operator<=>(const EpilogueInputs&) const = default;
};
void printEpilogue(Printer& printer, const EpilogueInputs& inputs);

}  // namespace plait::codegen::cuda
