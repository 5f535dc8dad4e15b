// Runs a launch on the host, a cluster at a time, with a fiber for each thread. A fiber runs until it must wait, and
// the one that was released last runs first, so warps get as far ahead of each other as the barriers allow.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cuda/kernels/launch_list.h"
#include "tests/cuda_kernels/emulator/thread.h"

namespace plait::testing {

class Machine {
 public:
  Machine();
  ~Machine();

  /// Throws RunError where a GPU would fault, hang or refuse the launch.
  void run(EmulatedKernel kernel, const cuda::Launch& launch);

 private:
  class Fiber;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace plait::testing
