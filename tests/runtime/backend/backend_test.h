// The suite that every back end passes. A test builds a plan; the fixture runs it and compares every byte.
#pragma once

#include <gtest/gtest.h>

#include <memory>

#include "runtime/exec/backend.h"
#include "tests/runtime/backend/rig.h"

namespace plait::testing {

enum class Target : uint8_t { Cpu, Stress, Cuda, Emulated };

void PrintTo(Target target, std::ostream* stream);

/// A rig's plan on a back end.
struct Session {
  std::unique_ptr<exec::Binding> binding;
  std::unique_ptr<exec::Backend> backend;
  std::unique_ptr<exec::Executable> executable;
};

/// The states of each device.
using Images = std::vector<std::vector<std::byte>>;

class BackendTest : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  /// Finishes the rig, if it is not yet.
  static Session open(Rig& rig, int32_t threads = 2);

  /// Expects what the reference gives, and no other byte changed; and the same when the call is made again, which on
  /// the CPU is with another number of threads and must give the same bits.
  static Images check(Rig& rig);
  /// On a GPU, once with the libraries' kernels and once with Plait's own, where it has the choice.
  static void checkBothKernels(Rig& rig);
};

}  // namespace plait::testing
