#include "runtime/cpu/arenas.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "runtime/plan/topology.h"
#include "support/rounding.h"
#include "support/text.h"

namespace plait::cpu {
namespace {

constexpr int64_t kCopyBlockBytes = int64_t{1} << 18;

/// The system would grant the pages, and then kill the process without a word when it touched them.
void refuseIfTooLarge(const plan::Plan& plan, const exec::BackendOptions& options) {
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return;
  auto available = static_cast<int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
  int64_t needed = 0;
  for (int32_t device : options.devices) {
    if (__builtin_add_overflow(needed, plan::needsOf(plan, device, options.entries).arenaBytes, &needed))
      needed = INT64_MAX;
  }
  if (needed <= available) return;
  throw InputError(
      fmt::format("the plan needs {} for this process's {}, but the machine has {}; a smaller batch, "
                  "--microbatches, --recompute, --zero or more machines would help",
                  formatBytes(needed), formatCount(std::ssize(options.devices), "CPU device"), formatBytes(available)));
}

}  // namespace

Pages::Pages(int64_t bytes) {
  if (bytes == 0) return;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    std::string reason = std::generic_category().message(errno);
    throw RunError(fmt::format("cannot allocate {} for a CPU device: {}", formatBytes(bytes), reason));
  }
  start_ = {static_cast<std::byte*>(start), Unmap{static_cast<size_t>(bytes)}};
  // Only advice: a system without huge pages refuses it, and is merely slower.
  madvise(start, bytes, MADV_HUGEPAGE);
}

void Pages::Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

int64_t Pages::residentBytes() const {
  int64_t pageBytes = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> pages(ceilDiv(std::ssize(bytes()), pageBytes));
  if (pages.empty() || mincore(start_.get(), bytes().size(), pages.data()) != 0) return std::ssize(bytes());
  return pageBytes * std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
}

Arenas::Arenas(const plan::Plan& plan, const exec::BackendOptions& options) : indexOf_(plan.deviceCount, -1) {
  refuseIfTooLarge(plan, options);
  for (int32_t device : options.devices) {
    const plan::Needs needs = plan::needsOf(plan, device, options.entries);
    indexOf_[device] = static_cast<int32_t>(devices_.size());
    DeviceMemory& memory = devices_.emplace_back(device, plan::classOf(plan, device), Pages(needs.arenaBytes));
    for (Pages& lane : memory.inputs) lane = Pages(needs.inputBytes);
    for (Pages& lane : memory.outputs) lane = Pages(needs.outputBytes);
  }
}

const DeviceMemory& Arenas::operator[](int32_t device) const {
  if (!holds(device)) throw InternalError(fmt::format("this process does not hold device {}", device));
  return devices_[indexOf_[device]];
}

void copyBytes(std::byte* to, const std::byte* from, int64_t bytes, Worker& worker) {
  if (to == from) return;
  worker.forEach(ceilDiv(bytes, kCopyBlockBytes), kCopyBlockBytes / 32, [&](int64_t index, Scratch&) {
    int64_t first = index * kCopyBlockBytes;
    std::memcpy(to + first, from + first, std::min(kCopyBlockBytes, bytes - first));
  });
}

}  // namespace plait::cpu
