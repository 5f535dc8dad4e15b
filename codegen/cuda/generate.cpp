#include "codegen/cuda/generate.h"

#include <map>
#include <utility>

#include "codegen/cuda/prelude.h"
#include "codegen/cuda/printer.h"
#include "runtime/plan/epilogue.h"

namespace plait::codegen {
namespace {

/// All that a kernel's source depends on.
struct Request {
  cuda::KernelFacts facts;
  std::optional<cuda::EpilogueInputs> epilogue;

  auto operator<=>(const Request&) const = default;
};

cuda::EpilogueInputs epilogueInputs(const plan::Plan& plan, const plan::Call& matmul, const plan::Kernel& kernel) {
  const plan::KernelPart& part = kernel.parts.front();
  const plan::Operand& product = matmul["c"];
  cuda::EpilogueInputs inputs{.slices = part.shape.size() == 1 || part.shape.back() == product.shape.back() ? 1 : 2};
  for (int32_t operand = 0; operand < std::ssize(part.operands); ++operand)
    inputs.sliceOf.push_back(plan::sliceReadBy(plan.programs[kernel.program], part, operand, product.view.address));
  return inputs;
}

plan::CudaKernel printKernel(const plan::Plan& plan, const Request& request, const CudaTuning& tuning) {
  const cuda::KernelFacts& facts = request.facts;
  const plan::Program& program = plan.programs[facts.program];
  cuda::Printer printer{.program = program, .facts = facts, .analysis = cuda::analyse(program, facts, plan.precision)};
  printer.mapping = cuda::chooseMapping(program, facts, printer.analysis, tuning);
  if (request.epilogue) {
    cuda::printEpilogue(printer, *request.epilogue);
    return {printer.out.take(), printer.launch};
  }
  printer.launch.grid = printer.mapping.grid;
  printer.launch.threads = printer.mapping.threads;
  switch (printer.mapping.kind) {
    case cuda::Mapping::Kind::Flat: cuda::printFlatKernel(printer); break;
    case cuda::Mapping::Kind::MultiTensor: cuda::printMultiTensorKernel(printer); break;
    case cuda::Mapping::Kind::Persistent: cuda::printPersistentKernel(printer); break;
    case cuda::Mapping::Kind::Looped: cuda::printLoopedKernel(printer); break;
  }
  return {printer.out.take(), printer.launch};
}

/// Different facts often lead to the same text, so there are two levels of sharing.
class KernelTable {
 public:
  KernelTable(plan::Plan& plan, const CudaTuning& tuning) : plan_(plan), tuning_(tuning) {}

  int32_t indexOf(const plan::Kernel& kernel, std::optional<cuda::EpilogueInputs> epilogue = {}) {
    const plan::Program& program = plan_.programs[kernel.program];
    const auto [known, isNew] =
        byRequest_.try_emplace({cuda::factsOf(kernel, program, plan_.extents), std::move(epilogue)});
    if (isNew) {
      plan::CudaKernel printed = printKernel(plan_, known->first, tuning_);
      const auto [twin, isUnique] = byText_.try_emplace(printed, plan_.cudaKernels.size());
      if (isUnique) plan_.cudaKernels.push_back(std::move(printed));
      known->second = twin->second;
    }
    return known->second;
  }

 private:
  plan::Plan& plan_;
  const CudaTuning& tuning_;
  std::map<Request, int32_t> byRequest_;
  std::map<plan::CudaKernel, int32_t> byText_;
};

}  // namespace

void generateCudaKernels(plan::Plan& plan, const CudaTuning& tuning) {
  plan.cudaPrelude = cudaPrelude();
  plan.cudaKernels.clear();
  KernelTable table(plan, tuning);
  for (plan::Entry& entry : plan.entries) {
    for (plan::Fragment& fragment : entry.fragments) {
      for (plan::Call* previous = nullptr; plan::Instruction& instruction : fragment.instructions) {
        auto* kernel = std::get_if<plan::Kernel>(&instruction.operation);
        if (kernel) kernel->cudaKernel = table.indexOf(*kernel);
        if (kernel && previous && previous->flag("epilogue")) {
          const int64_t index = table.indexOf(*kernel, epilogueInputs(plan, *previous, *kernel));
          std::erase_if(previous->attributes, [](const auto& old) { return old.name == "epilogue_kernel"; });
          previous->attributes.push_back({"epilogue_kernel", index});
        }
        previous = std::get_if<plan::Call>(&instruction.operation);
      }
    }
  }
}

}  // namespace plait::codegen
