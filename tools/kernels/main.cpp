// Shows, compiles and times the CUDA kernels of plans.
#include <fmt/core.h>

#include "codegen/cuda/generate.h"
#include "plait/error.h"
#include "runtime/plan/file.h"
#include "runtime/plan/verify.h"
#include "support/bytes.h"
#include "support/io/atomic_file.h"
#include "support/io/mapped_file.h"
#include "support/text.h"
#include "tools/kernels/commands.h"

namespace plait::kernels {
namespace {

constexpr const char* kUsage = R"(usage:
  plait-kernels source PLAN                 print the generated kernels
  plait-kernels check ARCHITECTURE [PLAN]...  compile them for 80, 90, ...; without a plan, the hand-written ones
  plait-kernels time PLAN [TUNING]...       time them on the first GPU
  plait-kernels retune PLAN TUNING OUT      write the plan with its kernels generated again
A TUNING is 'default', or members of codegen/cuda/tuning.h as in 'flatThreads=512,prefetch=0'.)";

plan::Plan readPlan(const std::string& path) {
  plan::Plan plan = plan::deserialize(io::MappedFile::open(path)->bytes(), path);
  plan::verify(plan);
  return plan;
}

void printSources(const plan::Plan& plan) {
  for (const plan::Entry& entry : plan.entries) {
    for (const Use& use : usesOf(entry)) {
      const auto* kernel = std::get_if<plan::Kernel>(&use.in(entry).operation);
      if (!kernel) continue;
      fmt::print("// Kernel {}, used {} times in {}, first by {}.\n{}\n", kernel->cudaKernel, use.count,
                 quote(entry.name), quote(use.in(entry).label), plan.cudaKernels.at(kernel->cudaKernel).source);
    }
  }
}

void run(std::span<const std::string> words) {
  if (words.size() == 2 && words[0] == "source") return printSources(readPlan(words[1]));
  if (words.size() >= 2 && words[0] == "time") return timeKernels(readPlan(words[1]), words.subspan(2));
  if (words.size() >= 2 && words[0] == "check") {
    std::vector<plan::Plan> plans;
    for (const std::string& path : words.subspan(2)) plans.push_back(readPlan(path));
    return checkKernels(plans, static_cast<int>(parseNumber(words[1])));
  }
  if (words.size() != 4 || words[0] != "retune") throw InputError(kUsage);
  plan::Plan plan = readPlan(words[1]);
  codegen::generateCudaKernels(plan, parseTuning(words[2]));
  io::writeFile(words[3], asText(plan::serialize(plan)));
}

}  // namespace

}  // namespace plait::kernels

int main(int argc, char** argv) {
  try {
    plait::kernels::run(std::vector<std::string>(argv + 1, argv + argc));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return dynamic_cast<const plait::InputError*>(&error) ? 2 : 1;
  }
}
