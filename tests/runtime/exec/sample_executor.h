// An executor of the sample plan, and its tensors.
#pragma once

#include <numeric>
#include <vector>

#include "plait/executor.h"
#include "tests/runtime/exec/sample_plan.h"

namespace plait::test {

using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;

inline Floats floatsOf(const Tensor& tensor) { return {tensor.floats().begin(), tensor.floats().end()}; }
inline Integers integersOf(const Tensor& tensor) { return {tensor.integers().begin(), tensor.integers().end()}; }

inline Executor open(uint64_t seed = 0, uint64_t stressSeed = 0) {
  return Executor(Plan(samplePlan()),
                  {.backend = BackendKind::Cpu, .threads = 2, .seed = seed, .stressSeed = stressSeed});
}

/// 0, 1, 2 ... in rows of four.
inline Tensor counting(int64_t rows) {
  Tensor tensor(DType::F32, {rows, 4});
  std::iota(tensor.floats().begin(), tensor.floats().end(), 0.0F);
  return tensor;
}

}  // namespace plait::test
