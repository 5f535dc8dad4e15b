#include "runtime/cuda/matmul/race.h"

#include <algorithm>
#include <cmath>

#include "runtime/cuda/memsets.h"

namespace plait::cuda {
namespace {

/// Candidates take turns, so that a change of the clock speed meets them all.
constexpr int kRounds = 3;
constexpr double kSecondsPerTurn = 5e-4;
constexpr int kMaxRepeats = 16;
/// A candidate this much slower than the best has no more turns.
constexpr double kHopeless = 1.25;

class Stopwatch {
 public:
  explicit Stopwatch(cudaStream_t stream) : stream_(stream) {}

  double time(const Graph& graph) {
    record(start_, stream_);
    launch(graph, stream_);
    record(end_, stream_);
    synchronize(stream_);
    return secondsBetween(start_, end_);
  }

 private:
  cudaStream_t stream_;
  Event start_ = createTimingEvent();
  Event end_ = createTimingEvent();
};

}  // namespace

void fillWithNoise(std::byte* memory, int64_t bytes, cudaStream_t stream, bool fp8) {
  std::vector<uint16_t> pattern(size_t{32749} * 8);
  uint32_t state = 1;
  for (uint16_t& value : pattern) {
    state = state * 1664525 + 1013904223;
    value = static_cast<uint16_t>(fp8 ? (state >> 16) & 0xbfbf : 0x3f00 | ((state >> 16) & 0x80ff));
  }
  int64_t filled = std::min<int64_t>(bytes, std::ssize(pattern) * 2);
  copyAsync(memory, pattern.data(), filled, stream);
  for (; filled < bytes; filled *= 2) copyAsync(memory + filled, memory, std::min(filled, bytes - filled), stream);
  synchronize(stream);
}

std::vector<double> race(std::span<const Work> works, Queue& queue) {
  // Timed as graphs, as they will run: launching a small GEMM takes the host longer than it takes the GPU.
  cudaStream_t stream = queue.stream();
  Stopwatch stopwatch(stream);
  const auto repeated = [&](const Work& work, int repeats) {
    return instantiate(recordWithoutMemsets(stream, queue.kernels(), [&] {
      for (int i = 0; i < repeats; ++i) work(stream, i > 0);
    }));
  };
  const Graph once = repeated(works.front(), 1);
  const double estimate = std::min(stopwatch.time(once), stopwatch.time(once));
  const int repeats = static_cast<int>(std::clamp<double>(std::ceil(kSecondsPerTurn / estimate), 1, kMaxRepeats));
  std::vector<Graph> graphs;
  std::vector<double> seconds;
  for (const Work& work : works) {
    graphs.push_back(repeated(work, repeats));
    // The first launch uploads the graph, so it only serves to weed out.
    seconds.push_back(stopwatch.time(graphs.back()) / repeats);
  }
  std::vector<double> totals(works.size());
  for (int round = 1; round <= kRounds; ++round) {
    const double limit = (round == 1 ? 4 : kHopeless) * std::ranges::min(seconds);
    for (size_t i = 0; i < works.size(); ++i) {
      totals[i] += seconds[i] > limit ? seconds[i] : stopwatch.time(graphs[i]) / repeats;
      seconds[i] = totals[i] / round;
    }
  }
  return seconds;
}

}  // namespace plait::cuda
