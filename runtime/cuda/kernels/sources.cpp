#include <algorithm>
#include <set>

#include "runtime/cuda/kernels/hopper_matmul.h"
#include "runtime/cuda/kernels/operations.h"

namespace plait::cuda {
namespace {

std::vector<KernelCode> handWrittenFor(const plan::Operation& operation, const plan::Plan& plan) {
  if (const auto* collective = std::get_if<plan::Collective>(&operation)) return {combineKernel(collective->reduction)};
  const auto* call = std::get_if<plan::Call>(&operation);
  const KernelOp* op = call == nullptr ? nullptr : plan::findNamed(kernelOps(), call->op);
  if (op == nullptr) return {};
  return joined({likelyHopperKernels(plan, *call), op->likelyKernels(*call, plan.extents)});
}

}  // namespace

std::vector<std::string> sourcesOf(const plan::Plan& plan, std::span<const std::string> entries) {
  std::vector<std::string> sources;
  std::set<std::string> seen;
  std::set<int32_t> seenGenerated;
  const auto add = [&](const std::string& source) {
    if (seen.insert(source).second) sources.push_back(source);
  };
  add(combineKernel(plan::Collective::Reduction::Sum).source);
  for (const plan::Entry& entry : plan.entries) {
    if (!entries.empty() && std::ranges::count(entries, entry.name) == 0) continue;
    for (const plan::Fragment& fragment : entry.fragments) {
      for (const plan::Instruction& instruction : fragment.instructions) {
        const auto* kernel = std::get_if<plan::Kernel>(&instruction.operation);
        if (kernel && kernel->cudaKernel >= 0 && seenGenerated.insert(kernel->cudaKernel).second) {
          add(plan.cudaPrelude + plan.cudaKernels.at(kernel->cudaKernel).source);
        }
        for (const KernelCode& code : handWrittenFor(instruction.operation, plan))
          add(std::string(code.prelude) + code.source);
      }
    }
  }
  return sources;
}

}  // namespace plait::cuda
