#include "runtime/exec/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/cpu/pool.h"

namespace plait::exec {

void runInParallel(size_t count, int32_t threads, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (size_t index = next++; index < count; index = next++) task(index);
    } catch (...) {
      next = count;
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    const size_t wanted = std::min<size_t>(count, threads > 0 ? threads : cpu::usableCores());
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < wanted) helpers.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace plait::exec
