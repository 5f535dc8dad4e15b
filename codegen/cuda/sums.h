// Sums over rows. Each block adds up its own share and leaves it in a *record*, and a second kernel adds up the records
// in a fixed order. A single team writes its results itself.
#pragma once

#include <vector>

#include "codegen/cuda/printer.h"

namespace plait::codegen::cuda {

class SumPrinter {
 public:
  /// A block sums `columns` columns. The shared memory from `sharedOffset` on is free when its rows are done.
  SumPrinter(Printer& printer, int64_t columns, int64_t sharedOffset);

  /// Declares the sums `sJ` that a thread keeps in registers.
  void printStart();
  /// Ends the main kernel, and prints the second one if there is one.
  void printEnd();
  void printFinishKernel();

  /// A pointer to this block's partial sums for a store.
  std::string record(int32_t store) const;

 private:
  const char* typeOf(int32_t store) const;
  void printColumnResult(int32_t store);
  void printTotalResult(int32_t store, const std::string& sum);

  Printer& printer_;
  int64_t columns_;
  int64_t sharedOffset_;
  std::vector<int64_t> offsets_;  ///< In a record, by store.
};

}  // namespace plait::codegen::cuda
