// Compiles CUDA C++ to machine code with NVRTC, which needs no GPU.
#pragma once

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "runtime/cuda/kernels/disk_cache.h"

namespace plait::cuda {

constexpr int kHopper = 90;

struct Compiled {
  std::string cubin;
  std::string log;  ///< With the assembler's report on each kernel's registers and spills.
};

/// `architecture` is the compute capability as a number, such as 90. Throws RunError with the compiler's messages.
Compiled compileSource(const std::string& source, int architecture);

/// Compiles each source once, through the disk cache. Any thread may call it.
class Compiler {
 public:
  explicit Compiler(int architecture);
  /// Waits for the sources that have been started, and drops the others.
  ~Compiler() { next_ = expected_.size(); }

  /// Once: starts on `expected`, in order, on all cores.
  void anticipate(std::vector<std::string> expected);

  /// Waits for the source, or compiles it on this thread if no other has started to.
  const std::string& cubin(const std::string& source);

 private:
  /// Compiles the source unless some thread has started to.
  std::shared_future<std::string> claim(const std::string& source);
  void work();

  int architecture_;
  std::string keyPrefix_;
  DiskCache cache_;
  std::vector<std::string> expected_;
  std::atomic<size_t> next_ = 0;
  std::mutex mutex_;
  std::map<std::string, std::shared_future<std::string>> results_;
  std::vector<std::jthread> threads_;  ///< Last, so that they end first.
};

/// By architecture. GPUs of one kind share theirs.
using Compilers = std::map<int, std::shared_ptr<Compiler>>;

}  // namespace plait::cuda
