// A machine with several GPUs that compute nothing, behind the interfaces of CUDA and NCCL.
//
// Copies and bf16 sums happen, and kernels do not. Each GPU runs its work in the order of launch, at once, until it
// comes to a collective that a peer has not launched. That collective is *open*. On real GPUs, a call that blocks
// meanwhile can hold up that peer's launch for ever, so here it ends the process. So does any use of another GPU's
// stream or memory.
//
// MOCK_GPUS is their number, MOCK_GPU_MIB the memory of each, and MOCK_GPU_GENERATION its major compute capability.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace mock {

/// Returns whether it is done. If not, it is asked again whenever other work has made progress.
using Work = std::function<bool()>;

struct Graph {
  int gpu = 0;
  std::vector<Work> work;
  bool communicates = false;
  bool uploaded = false;
};

struct Stream {
  int gpu = 0;
  Graph* capture = nullptr;
};

/// Hold `lock()` to use it.
class Machine {
 public:
  [[noreturn]] static void fail(const std::string& why);

  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  void waitUntil(std::unique_lock<std::mutex>& held, const std::function<bool()>& done) { changed_.wait(held, done); }
  void wakeAll() { changed_.notify_all(); }

  /// The GPUs of the contexts that this thread has entered.
  static std::vector<int>& contexts();
  static int currentGpu();

  /// The rules.
  void blockingCall(const std::string& name) const;
  void useMemory(const void* pointer, const std::string& user) const;
  static void useGpu(int gpu, const std::string& what);
  /// CUDA's own default streams included.
  Stream& useStream(void* handle);

  Stream* createStream();
  /// Into the stream's capture, or else onto its GPU.
  void issue(Stream& stream, Work work);
  void endCapture(const Graph* graph);

  /// Counts memory of the current GPU as taken. Returns whether there is that much.
  bool reserve(int64_t bytes);
  int64_t freeBytes() const { return bytesPerGpu - taken_[currentGpu()]; }
  /// `gpu` is kPinned for host memory.
  void addRange(const void* start, size_t bytes, int gpu);
  size_t removeRange(const void* start);
  /// A GPU, kPinned or kPageable.
  int placeOf(const void* pointer) const;
  static constexpr int kPinned = -1;
  static constexpr int kPageable = -2;

  const int generation = setting("MOCK_GPU_GENERATION", 9);
  const int gpus = setting("MOCK_GPUS", 4);
  const int64_t bytesPerGpu = int64_t{setting("MOCK_GPU_MIB", 16384)} << 20;

  static int setting(const char* name, int otherwise);

 private:
  struct Range {
    size_t bytes;
    int gpu;
  };

  void runWhatCan();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::deque<Work>> launched_ = std::vector<std::deque<Work>>(gpus);
  std::vector<int64_t> taken_ = std::vector<int64_t>(gpus);
  std::map<uintptr_t, Range> ranges_;
  std::deque<Stream> streams_;
  std::map<int, Stream> defaultStreams_;
};

/// It is never destroyed, since threads may outlive `main`.
Machine& machine();

}  // namespace mock
