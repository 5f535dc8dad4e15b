#include "runtime/mpi/world.h"

#include <fmt/core.h>

#include <climits>
#include <future>

namespace plait::mpi {
namespace {

/// Exchanges have the tags above it.
constexpr int kWorldTag = 0;

class MpiCommunicator : public cpu::Communicator {
 public:
  MpiCommunicator(Link& link, int32_t devicesPerProcess) : link_(link), devicesPerProcess_(devicesPerProcess) {}

  void start(cpu::Exchange exchange, Done done) override {
    // Two exchanges with one tag are then millions of instructions apart, and so never under way together.
    auto tag = static_cast<int>(kWorldTag + 1 + exchange.tag % (link_.largestTag() - kWorldTag));
    std::string purpose = exchange.purpose;
    auto post = [exchange = std::move(exchange), tag, share = devicesPerProcess_](Requests& requests) {
      for (const auto& [peer, bytes] : exchange.receives) requests.receive(bytes, peer / share, tag);
      for (const auto& [peer, bytes] : exchange.sends) requests.send(bytes, peer / share, tag);
    };
    link_.start({std::move(purpose), std::move(post), std::move(done)});
  }

 private:
  Link& link_;
  int32_t devicesPerProcess_;
};

int asCount(int64_t bytes) {
  if (bytes > INT_MAX) throw InternalError("the processes' hosts exchange 2 GiB or more at once");
  return static_cast<int>(bytes);
}

}  // namespace

MpiWorld::MpiWorld(const exec::WorldOptions& options)
    : link_(std::make_shared<Link>(options)), thread_([link = link_] { link->serve(); }) {
  try {
    link_->awaitStart();
  } catch (...) {
    thread_.detach();
    throw;
  }
}

MpiWorld::~MpiWorld() {
  if (link_->close()) {
    thread_.join();
  } else {
    thread_.detach();  // MPI waits for a process that will never come.
  }
}

void MpiWorld::run(std::string_view purpose, std::function<void(Requests&)> post) {
  auto outcome = std::make_shared<std::promise<void>>();
  std::future<void> ended = outcome->get_future();
  link_->start({std::string(purpose), std::move(post), [outcome](const std::exception_ptr& failure) {
                  failure ? outcome->set_exception(failure) : outcome->set_value();
                }});
  ended.get();
}

std::vector<std::vector<std::byte>> MpiWorld::allGather(std::span<const std::byte> mine, std::string_view purpose) {
  // The lengths go from each process to each, so that a timeout can name those that never came.
  std::vector<int> lengths(size(), asCount(std::ssize(mine)));
  run(purpose, [&](Requests& requests) {
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      requests.receive(std::as_writable_bytes(std::span(&lengths[peer], 1)), peer, kWorldTag);
      requests.send(std::as_bytes(std::span(&lengths[rank()], 1)), peer, kWorldTag);
    }
  });
  std::vector<int> starts = {0};
  for (int length : lengths) starts.push_back(asCount(int64_t{starts.back()} + length));
  std::vector<std::byte> joined(starts.back());
  if (!joined.empty()) {
    run(purpose, [&](Requests& requests) {
      check(MPI_Iallgatherv(mine.data(), lengths[rank()], MPI_BYTE, joined.data(), lengths.data(), starts.data(),
                            MPI_BYTE, requests.communicator(), requests.add(Requests::kEveryone)),
            purpose);
    });
  }
  std::vector<std::vector<std::byte>> parts(size());
  for (int peer = 0; peer < size(); ++peer)
    parts[peer].assign(joined.begin() + starts[peer], joined.begin() + starts[peer + 1]);
  return parts;
}

void MpiWorld::broadcast(std::span<std::byte> bytes, int32_t root, std::string_view purpose) {
  int count = asCount(std::ssize(bytes));
  run(purpose, [&](Requests& requests) {
    check(MPI_Ibcast(bytes.data(), count, MPI_BYTE, root, requests.communicator(),
                     requests.add(root == rank() ? Requests::kEveryone : root)),
          purpose);
  });
}

void MpiWorld::abandon() noexcept {
  link_->fail(std::make_exception_ptr(RunError(fmt::format("process {} has left the job after a failure", rank()))));
}

std::unique_ptr<cpu::Communicator> MpiWorld::connect(int32_t devicesPerProcess) {
  return std::make_unique<MpiCommunicator>(*link_, devicesPerProcess);
}

}  // namespace plait::mpi
