#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "runtime/cuda/kernels/compiler.h"
#include "runtime/cuda/kernels/operations.h"
#include "tools/kernels/commands.h"

namespace plait::kernels {
namespace {

/// Each kernel in one or two of its variants, which differ only in types and sizes.
std::vector<std::string> handWrittenSources() {
  using Reduction = plan::Collective::Reduction;
  std::vector<std::string> sources{cuda::clearKernel().source, cuda::combineKernel(Reduction::Sum).source,
                                   cuda::combineKernel(Reduction::Max).source};
  for (const cuda::KernelOp& op : cuda::kernelOps()) {
    for (const cuda::KernelCode& kernel : op.samples) sources.push_back(kernel.source);
  }
  return sources;
}

std::string_view between(std::string_view text, std::string_view before, std::string_view after) {
  text = text.substr(0, text.find(after));
  return text.substr(std::min(text.size(), text.rfind(before) + before.size()));
}

}  // namespace

void checkKernels(std::span<const plan::Plan> plans, int architecture) {
  std::vector<std::pair<std::string, std::string>> sources;
  if (plans.empty()) {
    for (std::string& source : handWrittenSources()) sources.emplace_back("", std::move(source));
  }
  for (const plan::Plan& plan : plans) {
    for (size_t index = 0; index < plan.cudaKernels.size(); ++index) {
      sources.emplace_back(fmt::format("kernel {} of plan {}: ", index, &plan - plans.data()),
                           plan.cudaPrelude + plan.cudaKernels[index].source);
    }
    // An epilogue is code only once it stands in a matmul.
    for (std::string& source : cuda::sourcesOf(plan, {})) {
      if (source.starts_with(plan.cudaPrelude)) sources.emplace_back("", std::move(source));
    }
  }
  std::set<std::string> seen;
  int64_t spilling = 0;
  for (const auto& [origin, source] : sources) {
    if (!seen.insert(source).second) continue;
    const std::string log = cuda::compileSource(source, architecture).log;
    constexpr std::string_view kStart = "Compiling entry function '";
    for (size_t at = log.find(kStart); at != std::string::npos; at = log.find(kStart, at + 1)) {
      const std::string_view report = std::string_view(log).substr(at + kStart.size());
      const std::string_view spilled = between(report, " ", " bytes spill stores");
      spilling += spilled != "0" ? 1 : 0;
      fmt::print("{}{}: {} registers, {} bytes spilled\n", origin, report.substr(0, report.find('\'')),
                 between(report, " ", " registers"), spilled);
    }
  }
  fmt::print("compiled {} sources for sm_{}; {} kernels spill\n", seen.size(), architecture, spilling);
}

}  // namespace plait::kernels
