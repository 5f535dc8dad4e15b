#include "runtime/cuda/matmul/stand_in.h"

#include <algorithm>

#include "runtime/cuda/matmul/race.h"
#include "runtime/plan/access.h"

namespace plait::cuda {

DeviceMemory moveToStandIn(const plan::Plan& plan, std::span<plan::Operation> operations, const exec::Frame& frame,
                           Queue& queue) {
  struct Placed {
    int64_t start;
    int64_t end;
    plan::Address* address;
  };
  std::vector<Placed> operands;
  for (plan::Operation& operation : operations) {
    const std::vector<plan::Access> accesses = plan::accessesOf(plan, operation);
    auto access = accesses.begin();
    plan::forEachAddress(plan, operation, [&](plan::Address& address, bool /*writes*/) {
      const int64_t slot = frame.offset({.slot = address.slot});
      operands.push_back({slot + address.base, slot + plan::footprintOf(*access++, frame.values()).end, &address});
    });
  }
  std::ranges::sort(operands, {}, &Placed::start);
  int64_t end = 0;
  int64_t skipped = 0;
  for (const Placed& operand : operands) {
    skipped += std::max<int64_t>(operand.start - end, 0);
    end = std::max(end, roundUp(operand.end, plan::kAlignment));
    operand.address->base -= skipped;
  }
  const int64_t bytes = end - skipped;
  if (bytes > freeDeviceBytes() / 2) return nullptr;
  DeviceMemory memory = allocate(bytes);
  fillWithNoise(memory.get(), bytes, queue.stream());
  return memory;
}

}  // namespace plait::cuda
