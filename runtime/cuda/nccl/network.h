// This process's stations as ranks of NCCL. Several GPUs in one process and several processes take the same path:
// each station has a thread and communicators of its own.
#pragma once

#include <deque>
#include <memory>
#include <span>

#include "runtime/cuda/nccl/watchdog.h"
#include "runtime/cuda/nccl/worker.h"
#include "runtime/cuda/station.h"

namespace plait::cuda {

/// Once its watchdog has tripped, destroying it or its stations may never end.
class Network {
 public:
  Network(std::span<const std::unique_ptr<Station>> stations, const exec::BackendOptions& options);

  /// Learns every process's stations. It may set an environment variable, as the constructor does.
  void survey();
  /// After that: meets the other processes, and gives the stations their communicators.
  void connect();
  /// After the stations' graphs have been destroyed.
  void close();

  Worker& worker(size_t station) { return members_[station].worker; }
  Watchdog& watchdog() { return watchdog_; }

 private:
  struct Member {
    Member(Station& station, const Nccl& nccl) : station(station), communicators(nccl), worker(station.context) {}

    Station& station;
    Communicators communicators;
    Worker worker;
  };

  exec::BackendOptions options_;
  Nccl nccl_;
  StationMap stationMap_;
  Watchdog watchdog_;
  std::deque<Member> members_;
};

}  // namespace plait::cuda
