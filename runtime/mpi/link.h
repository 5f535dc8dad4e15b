// The one thread that makes this process's MPI calls. None of them blocks once the job has started, so that every
// operation has a deadline.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <string>

#include "runtime/exec/module.h"
#include "runtime/mpi/requests.h"

namespace plait::mpi {

struct Operation {
  std::string purpose;
  std::function<void(Requests&)> post;                   ///< Runs on the link's thread.
  std::function<void(std::exception_ptr failure)> done;  ///< Called once, on any thread.
};

class Link {
 public:
  explicit Link(const exec::WorldOptions& options) : options_(options), timeoutSeconds_(options.timeoutSeconds) {}

  /// The thread's body: joins the job, serves operations until `close` or a failure, and leaves. After a failure it
  /// makes no more MPI calls, so that nothing touches the buffers of unfinished requests.
  void serve();

  /// Waits for the thread to have joined the job, or throws.
  void awaitStart();
  /// Asks the thread to end, and returns whether it did within the timeout.
  bool close();

  void setTimeout(double seconds) { timeoutSeconds_ = seconds; }
  void start(Operation operation);
  /// Fails every operation, now and later.
  void fail(std::exception_ptr failure);

  int rank() const { return rank_; }
  int size() const { return size_; }
  int largestTag() const { return largestTag_; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage : uint8_t { Joining, Serving, Ended };
  struct Pending {
    Operation operation;
    Requests requests;
    Clock::time_point start;
  };

  void join();
  void poll();
  bool sweep();
  void leave();
  void reach(Stage stage);
  std::chrono::duration<double> timeout() const;

  exec::WorldOptions options_;
  std::atomic<double> timeoutSeconds_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  bool ownsMpi_ = false;
  int rank_ = 0;
  int size_ = 1;
  int largestTag_ = 0;
  std::list<Pending> pending_;  ///< The thread's own.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Pending> arrived_;
  Stage stage_ = Stage::Joining;
  bool closing_ = false;
  std::exception_ptr failure_;
};

}  // namespace plait::mpi
