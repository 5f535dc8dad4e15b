// A job's processes, and their CPU devices, linked by MPI.
#pragma once

#include <memory>
#include <thread>

#include "runtime/cpu/communicator.h"
#include "runtime/exec/module.h"
#include "runtime/mpi/link.h"

namespace plait::mpi {

class MpiWorld : public exec::World {
 public:
  explicit MpiWorld(const exec::WorldOptions& options);
  ~MpiWorld() override;

  int32_t rank() const override { return link_->rank(); }
  int32_t size() const override { return link_->size(); }
  std::vector<std::vector<std::byte>> allGather(std::span<const std::byte> mine, std::string_view purpose) override;
  void broadcast(std::span<std::byte> bytes, int32_t root, std::string_view purpose) override;
  void setTimeout(double seconds) override { link_->setTimeout(seconds); }
  void abandon() noexcept override;

  /// For one back end, whose process r holds the devices from `r * devicesPerProcess` on.
  std::unique_ptr<cpu::Communicator> connect(int32_t devicesPerProcess);

 private:
  void run(std::string_view purpose, std::function<void(Requests&)> post);

  std::shared_ptr<Link> link_;  ///< Shared with the thread, which is left behind if it is stuck in MPI.
  std::thread thread_;
};

}  // namespace plait::mpi
