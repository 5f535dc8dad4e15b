#include "runtime/cpu/pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <exception>

#include "support/rounding.h"

namespace plait::cpu {
namespace {

/// OpenBLAS has buffers for a bounded number of callers.
constexpr int kMaxThreads = 64;
/// The elements that take about as long as waking a thread.
constexpr int64_t kGrainCost = int64_t{1} << 14;
/// Long enough to bridge the gap between two operations of a step, too short to matter to the machine's other users.
constexpr std::chrono::microseconds kSpinTime{40};

template <typename Predicate>
void spinUntil(Predicate done) {
  auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done() && std::chrono::steady_clock::now() < deadline) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace

int usableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

struct Pool::Loop {
  const Worker::Task& task;
  int64_t count;
  int64_t grain;
  std::atomic<int64_t> next = 0;
  std::atomic<int> helpers = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;

  void drain(Scratch& scratch) {
    try {
      for (int64_t first = next.fetch_add(grain); first < count; first = next.fetch_add(grain)) {
        for (int64_t index = first; index < std::min(count, first + grain); ++index) task(index, scratch);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

void Worker::forEach(int64_t count, int64_t cost, const Task& task) {
  int64_t grain = ceilDiv(kGrainCost, std::max<int64_t>(cost, 1));
  if (pool_.threads() == 1 || count < 2 * grain) {
    for (int64_t index = 0; index < count; ++index) task(index, scratch_);
    return;
  }
  Pool::Loop loop{task, count, grain};
  pool_.share(loop, *this);
  if (loop.failure) std::rethrow_exception(loop.failure);
}

Pool::Pool(int threads, uint64_t shuffleSeed) : shuffle_(shuffleSeed) {
  int count = std::clamp(threads > 0 ? threads : usableCores(), 1, kMaxThreads);
  for (int i = 0; i < count; ++i) workers_.emplace_back(*this);
  try {
    for (Worker& worker : workers_) threads_.emplace_back([this, &worker] { serve(worker); });
  } catch (...) {
    stop();
    throw;
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
    ++arrivals_;
  }
  workArrived_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Pool::post(Job job) {
  // Notifying under the lock lets the pool be destroyed as soon as the job has run, whoever posted it.
  std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  ++arrivals_;
  workArrived_.notify_one();
}

int64_t Pool::scratchBytes() {
  int64_t most = 0;
  for (Worker& worker : workers_) most = std::max(most, worker.scratch().bytes());
  return most;
}

void Pool::serve(Worker& worker) {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (!jobs_.empty()) {
      Job job = takeJob();
      lock.unlock();
      job(worker);
      lock.lock();
    } else if (auto open = std::ranges::find_if(loops_, [](Loop* loop) { return loop->next < loop->count; });
               open != loops_.end()) {
      help(**open, worker, lock);
    } else {
      idle(lock);
    }
  }
}

Pool::Job Pool::takeJob() {
  if (shuffle_ != 0) std::swap(jobs_.front(), jobs_[nextRandom(shuffle_) % jobs_.size()]);
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

void Pool::idle(std::unique_lock<std::mutex>& lock) {
  auto arrived = [this, seen = arrivals_.load()] { return arrivals_ != seen; };
  lock.unlock();
  spinUntil(arrived);
  lock.lock();
  workArrived_.wait(lock, arrived);
}

void Pool::help(Loop& loop, Worker& worker, std::unique_lock<std::mutex>& lock) {
  ++loop.helpers;
  lock.unlock();
  loop.drain(worker.scratch());
  lock.lock();
  if (--loop.helpers == 0) helperLeft_.notify_all();
}

void Pool::share(Loop& loop, Worker& owner) {
  std::unique_lock lock(mutex_);
  loops_.push_back(&loop);
  ++arrivals_;
  lock.unlock();
  workArrived_.notify_all();

  loop.drain(owner.scratch());

  auto alone = [&] { return loop.helpers == 0; };
  spinUntil(alone);
  lock.lock();
  std::erase(loops_, &loop);
  helperLeft_.wait(lock, alone);
}

}  // namespace plait::cpu
