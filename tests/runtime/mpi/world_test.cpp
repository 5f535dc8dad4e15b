// The MPI module inside an application that has started MPI itself. Run it as three processes.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <mpi.h>

#include "runtime/exec/module.h"

namespace plait {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::unique_ptr<exec::World> openWorld(MPI_Comm communicator, double timeoutSeconds = 60) {
  void* library = dlopen("libplait_mpi.so", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw RunError(dlerror());
  const exec::Module* module =
      reinterpret_cast<decltype(&plaitModule)>(dlsym(library, "plaitModule"))(exec::kModuleInterface);
  return module->openWorld({.mpiCommunicator = MPI_Comm_c2f(communicator), .timeoutSeconds = timeoutSeconds});
}

TEST(MpiWorld, GathersUnevenAndEmptyParts) {
  std::unique_ptr<exec::World> world = openWorld(MPI_COMM_WORLD);
  ASSERT_EQ(world->size(), 3);
  auto partOf = [](int rank) { return std::vector<std::byte>(size_t{100'000} * rank, static_cast<std::byte>(rank)); };
  EXPECT_EQ(world->allGather(partOf(world->rank()), "parts"), (std::vector{partOf(0), partOf(1), partOf(2)}));
  EXPECT_EQ(world->allGather({}, "nothing"), std::vector<std::vector<std::byte>>(3));
}

TEST(MpiWorld, StaysWithinTheApplicationsCommunicator) {
  int rank = 0;
  MPI_Comm half = MPI_COMM_NULL;
  ASSERT_EQ(MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_SUCCESS);
  ASSERT_EQ(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half), MPI_SUCCESS);
  std::unique_ptr<exec::World> world = openWorld(half);
  EXPECT_EQ(world->size(), rank == 1 ? 1 : 2);
  int value = rank;
  world->broadcast(std::as_writable_bytes(std::span(&value, 1)), 0, "a rank");
  EXPECT_EQ(value, rank == 1 ? 1 : 2);
  world.reset();
  // MPI is still the application's to use.
  EXPECT_EQ(MPI_Comm_free(&half), MPI_SUCCESS);
}

TEST(MpiWorld, RefusesANullCommunicator) { EXPECT_THROW(openWorld(MPI_COMM_NULL), InputError); }

TEST(MpiWorld, ATimeoutNamesTheOperationAndTheAbsentProcess) {
  std::unique_ptr<exec::World> world = openWorld(MPI_COMM_WORLD, 1);
  if (world->rank() == 1) {
    world->abandon();
    EXPECT_THROW(world->allGather({}, "the roll call"), RunError);
    return;
  }
  // A world that has failed stays so.
  for (const char* purpose : {"the roll call", "something else"}) {
    EXPECT_THAT([&] { world->allGather({}, purpose); },
                ThrowsMessage<RunError>(HasSubstr("after 1 s in the roll call, waiting for process 1")));
  }
}

}  // namespace
}  // namespace plait

int main(int argc, char** argv) {
  int level = 0;
  if (MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level) != MPI_SUCCESS) return 1;
  ::testing::InitGoogleTest(&argc, argv);
  int status = RUN_ALL_TESTS();
  return MPI_Finalize() == MPI_SUCCESS ? status : 1;
}
