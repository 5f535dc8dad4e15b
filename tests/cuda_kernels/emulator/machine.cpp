// Fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "tests/cuda_kernels/emulator/machine.h"

#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <utility>

#include "plait/error.h"

namespace plait::testing {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = 128 << 10;
constexpr int64_t kGuardBytes = 1024;
constexpr char kPoison = '\xff';

void require(bool condition, const std::string& otherwise) {
  if (!condition) throw RunError("emulated GPU: " + otherwise);
}

}  // namespace

struct Machine::State {
  struct Barrier {
    size_t members = 0;
    std::vector<Fiber*> waiting;
  };
  struct Warp {
    Barrier barrier;
    unsigned long long values[2][kWarp];
  };

  void runCluster(unsigned firstBlock);

  EmulatedKernel kernel = nullptr;
  const cuda::Launch* launch = nullptr;
  std::vector<std::unique_ptr<Fiber>> fibers;
  std::vector<Fiber*> ready;
  EmulatedThread* running = nullptr;
  std::jmp_buf scheduler;
  std::vector<Warp> warps;
  std::vector<Barrier> blocks;
  Barrier cluster;
  std::vector<std::vector<char>> shared;
  const char* fault = nullptr;
  int64_t ended = 0;
};

/// It switches with _setjmp, as swapcontext makes a system call each time.
class Machine::Fiber final : public EmulatedThread {
 public:
  explicit Fiber(State& state) : state_(state), stack_(new char[kStackBytes]) {}

  void place(unsigned index, unsigned firstBlock) {
    rank_ = index / state_.launch->threads;
    thread.x = index % state_.launch->threads;
    block.x = firstBlock + rank_;
    grid.x = state_.launch->blocks;
    shared = state_.shared[rank_].data();
    warp_ = &state_.warps[index / kWarp];
    turn_ = 0;
    copies_.clear();
  }

  void resume() {
    state_.running = this;
    if (_setjmp(state_.scheduler) != 0) return;
    if (std::exchange(started_, true)) _longjmp(place_, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack_.get(), .ss_size = kStackBytes};
    const auto self = reinterpret_cast<uintptr_t>(this);
    makecontext(&context, reinterpret_cast<void (*)()>(&Fiber::serve), 2, static_cast<unsigned>(self >> 32),
                static_cast<unsigned>(self));
    setcontext(&context);
  }

  void wait(Scope scope) override {
    State::Barrier& barrier = scope == Scope::Warp    ? warp_->barrier
                              : scope == Scope::Block ? state_.blocks[rank_]
                                                      : state_.cluster;
    if (barrier.waiting.size() + 1 < barrier.members) {
      barrier.waiting.push_back(this);
      return yield();
    }
    state_.ready.insert(state_.ready.end(), barrier.waiting.begin(), barrier.waiting.end());
    barrier.waiting.clear();
  }

  const unsigned long long* exchange(unsigned long long value) override {
    turn_ ^= 1;
    warp_->values[turn_][thread.x % kWarp] = value;
    wait(Scope::Warp);
    return warp_->values[turn_];
  }

  void* inPeer(void* address, unsigned rank) override {
    return state_.shared.at(rank).data() + (static_cast<char*>(address) - shared);
  }

  void startCopy(void* target, const void* source, int bytes) override { copies_.push_back({target, source, bytes}); }

  void finishCopies() override {
    for (const Copy& copy : copies_) std::memcpy(std::memset(copy.target, 0, 16), copy.source, copy.bytes);
    copies_.clear();
  }

  void fault(const char* what) override { state_.fault = what; }

 private:
  struct Copy {
    void* target;
    const void* source;
    int bytes;
  };

  /// makecontext passes only ints.
  static void serve(unsigned high, unsigned low) {
    Fiber& self = *reinterpret_cast<Fiber*>(uintptr_t{high} << 32 | low);  // NOLINT(performance-no-int-to-ptr)
    for (State& state = self.state_;; self.yield()) {
      state.kernel(&state.running, state.launch->argument.data(), state.launch->argument.size());
      ++state.ended;
    }
  }

  void yield() {
    if (_setjmp(place_) == 0) _longjmp(state_.scheduler, 1);
  }

  State& state_;
  std::unique_ptr<char[]> stack_;
  std::jmp_buf place_;
  bool started_ = false;
  unsigned rank_ = 0;
  State::Warp* warp_ = nullptr;
  int turn_ = 0;
  std::vector<Copy> copies_;
};

void Machine::State::runCluster(unsigned firstBlock) {
  for (std::vector<char>& memory : shared) memory.assign(launch->sharedBytes + kGuardBytes, kPoison);
  for (unsigned index = 0; index < cluster.members; ++index) {
    fibers[index]->place(index, firstBlock);
    ready.push_back(fibers[index].get());
  }
  if (firstBlock / launch->cluster % 2 == 0) std::ranges::reverse(ready);
  for (ended = 0; !ready.empty();) {
    Fiber* next = ready.back();
    ready.pop_back();
    next->resume();
  }
  if (fault) require(false, std::exchange(fault, nullptr));
  require(std::cmp_equal(ended, cluster.members), "threads wait at a barrier or shuffle that others never reach");
  for (const std::vector<char>& memory : shared) {
    require(std::count(memory.end() - kGuardBytes, memory.end(), kPoison) == kGuardBytes, "a write past shared memory");
  }
}

Machine::Machine() : state_(std::make_unique<State>()) {}

Machine::~Machine() = default;

void Machine::run(EmulatedKernel kernel, const cuda::Launch& launch) {
  require(launch.threads % kWarp == 0 && launch.threads <= 1024 && launch.blocks % launch.cluster == 0 &&
              launch.cluster <= 8 && launch.sharedBytes <= 99 << 10,
          "a launch that not every supported GPU takes");
  State& state = *state_;
  state.kernel = kernel;
  state.launch = &launch;
  state.cluster = {static_cast<size_t>(launch.threads * launch.cluster)};
  state.blocks.assign(launch.cluster, {static_cast<size_t>(launch.threads)});
  state.warps.assign(state.cluster.members / kWarp, {{kWarp}});
  state.shared.resize(launch.cluster);
  while (state.fibers.size() < state.cluster.members) state.fibers.push_back(std::make_unique<Fiber>(state));
  for (int64_t block = launch.blocks; block > 0;) state.runCluster(block -= launch.cluster);
}

}  // namespace plait::testing
