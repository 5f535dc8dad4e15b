// Chooses between the Hopper matmul and the portable grouped kernels. The groups' sizes are only on the device, so
// nothing is timed.
#include "runtime/cuda/gpu_context.h"
#include "runtime/cuda/kernels/hopper_matmul.h"

namespace plait::cuda {
namespace {

class GroupedMatmulPlanner final : public LibraryOp {
 public:
  explicit GroupedMatmulPlanner(const GpuContext& gpuContext) : plan_(gpuContext.plan), kernels_(gpuContext.matmuls) {}

  Work prepare(const plan::Call& call, const exec::Frame& frame, std::byte* arena, Queue& queue,
               bool /*tune*/) override {
    const std::optional<HopperMatmul> matmul = forHopper(call, frame, arena, queue);
    if (!matmul) return asWork(queue.kernels().prepare(call, frame, arena));
    return asWork(queue.kernels().collect([&](LaunchList& list) { addHopperMatmul(list, *matmul); }));
  }

  Work prepareChain(Operations operations, const exec::Frame& frame, std::byte* arena, Queue& queue,
                    bool /*tune*/) override {
    const std::optional<Chain> chain = Chain::of(plan_, operations, frame);
    const std::optional<HopperMatmul> matmul = chain ? forHopper(*chain->matmul, frame, arena, queue) : std::nullopt;
    if (!matmul || (kernels_ != MatmulKernels::Own && matmul->k < kMinTermsForEpilogue)) return {};
    return asWork(queue.kernels().collect(
        [&](LaunchList& list) { addHopperMatmul(list, *matmul, plan_, *chain, frame, arena); }));
  }

 private:
  std::optional<HopperMatmul> forHopper(const plan::Call& call, const exec::Frame& frame, std::byte* arena,
                                        Queue& queue) const {
    const std::optional<HopperMatmul> matmul = HopperMatmul::ofGrouped(call, frame, arena);
    const bool takes = matmul && queue.kernels().gpu().isHopper() && prefersHopper(kernels_, matmul->flops());
    return takes ? matmul : std::nullopt;
  }

  const plan::Plan& plan_;
  MatmulKernels kernels_;
};

}  // namespace

namespace library_ops {
std::vector<LibraryOpFactory> groupedMatmul() {
  return {{"grouped_matmul", createLibraryOp<GroupedMatmulPlanner>},
          {"grouped_weight_grad", createLibraryOp<GroupedMatmulPlanner>}};
}
}  // namespace library_ops

}  // namespace plait::cuda
