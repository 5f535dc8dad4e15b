#include "runtime/exec/call_queue.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "runtime/exec/arguments.h"
#include "runtime/exec/trace.h"
#include "runtime/plan/listing.h"
#include "runtime/plan/verify.h"
#include "support/text.h"

namespace plait::exec {
namespace {

/// The processes gather a call's results as soon as one of them waits for it.
constexpr std::string_view kWhoWaits = "the results of a call";

void checkRequirements(const plan::Plan& plan, const plan::Entry& entry, std::span<const int64_t> sizes,
                       std::span<const Argument> arguments) {
  plan::Evaluator evaluate(plan.extents, sizes);
  for (const plan::Requirement& requirement : entry.requirements) {
    if (evaluate(requirement.lhs) == evaluate(requirement.rhs)) continue;
    if (std::ranges::count(arguments, requirement.unlessGiven, &Argument::name) > 0) continue;
    throw InputError(
        fmt::format("{} (this call has {})", printable(requirement.message), plan::sizesText(plan, sizes)));
  }
}

/// CPU devices need the cores themselves.
int copyHelpers(const Devices& devices) {
  constexpr int kMaxHelpers = 3;
  const int threads = devices.threads() > 0 ? devices.threads() : cpu::usableCores();
  return devices.kind() == BackendKind::Cuda ? std::min(kMaxHelpers, threads - 1) : 0;
}

}  // namespace

CallQueue::CallQueue(Devices& devices) : devices_(devices), copier_(copyHelpers(devices)) {}

CallQueue::~CallQueue() {
  // An executable must not be destroyed while it runs.
  for (; running_ > 0; --running_) {
    try {
      devices_.backend().wait(calls_[calls_.size() - running_].lane);
    } catch (const std::exception&) {
      devices_.abandon();
    }
  }
}

CallQueue::Bound& CallQueue::boundTo(const plan::Entry& entry, const std::vector<int64_t>& sizes) {
  const auto known = std::ranges::find_if(
      bindings_, [&](const Bound& bound) { return bound.binding.entry == &entry && bound.binding.sizes == sizes; });
  if (known != bindings_.end()) {
    bindings_.splice(bindings_.begin(), bindings_, known);
    return bindings_.front();
  }
  const plan::Plan& plan = devices_.plan();
  if (sizes != plan::sizeBounds(plan)) plan::verifyBinding(plan, entry, sizes);
  bindings_.push_front({exec::bind(plan, entry, sizes, devices_.numbers()), Staging(devices_, entry, sizes), nullptr});
  return bindings_.front();
}

void CallQueue::submit(const plan::Entry& entry, std::span<const Argument> arguments, const Controls& controls,
                       const CallOptions& options) {
  if (running_ == kLanes) finishOldest();
  Backend& backend = devices_.backend();
  Bound* bound = nullptr;
  CallerMemory caller{.stream = options.cudaStream};
  const auto stage = [&] {
    const std::vector<const Argument*> matched = matchArguments(devices_.plan(), entry, arguments);
    const std::vector<int64_t> sizes = readSizes(devices_.plan(), entry, matched);
    checkRequirements(devices_.plan(), entry, sizes, arguments);
    bound = &boundTo(entry, sizes);
    writeInputs(backend, copier_, nextLane_, bound->staging, matched, controls, caller);
    routeDestinations(devices_, bound->staging, options.destinations, caller);
  };
  if (devices_.peers().alone()) {
    stage();
  } else {
    // Each process checks only its own rows, so they must agree before any starts. The earlier calls run meanwhile.
    std::exception_ptr failure;
    std::string call;
    try {
      stage();
      call = fmt::format("step {} of {} with {}", controls.step, quote(entry.name),
                         plan::sizesText(devices_.plan(), bound->binding.sizes));
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    agree(
        [&] {
          if (failure) std::rethrow_exception(failure);
        },
        call);
  }

  if (!bound->executable) {
    evictBindings();
    bound->executable = backend.prepare(bound->binding);
  }
  if (caller.stream || !caller.inputs.empty() || !caller.outputs.empty()) {
    backend.submitJoined(*bound->executable, nextLane_, options.trace, caller);
  } else {
    backend.submit(*bound->executable, nextLane_, options.trace);
  }
  calls_.push_back({bound, nextLane_, entry.trains ? controls.step : 0, options.destinations});
  ++running_;
  nextLane_ = (nextLane_ + 1) % kLanes;
}

void CallQueue::evictBindings() {
  for (auto bound = bindings_.end(); bindings_.size() > kMaxBindings;) {
    const bool running = std::ranges::count(calls_, &*--bound, &Call::bound) > 0;
    if (!running) bound = bindings_.erase(bound);
  }
}

void CallQueue::catchUp() {
  while (running_ > 0 && devices_.peers().any(false, kWhoWaits)) finishOldest(/*announced=*/true);
}

void CallQueue::agree(const std::function<void()>& work, std::string_view call) {
  Peers& peers = devices_.peers();
  catchUp();
  try {
    peers.together("the next call", work, call);
  } catch (const Error&) {
    // Each process can then deal with the error, and take its earlier results, without the others.
    if (peers.failedTogether()) peers.afterFailure([this] { drain(); });
    throw;
  }
}

void CallQueue::finishOldest(bool announced) {
  Call& call = calls_[calls_.size() - running_--];
  const Bound& bound = *std::exchange(call.bound, nullptr);
  const std::vector<Timing> timings = devices_.backend().wait(call.lane);
  if (!announced) devices_.peers().any(true, kWhoWaits);
  try {
    call.result = readOutputs(devices_, call.lane, bound.staging, call.destinations);
  } catch (const InputError&) {
    call.fault = std::current_exception();
  }
  call.result.step = call.step;
  call.result.trace = traceOf(bound.binding, timings);
}

void CallQueue::drain() {
  while (running_ > 0) finishOldest();
}

Result CallQueue::resultOf(Call call) {
  if (call.fault) std::rethrow_exception(call.fault);
  return std::move(call.result);
}

Result CallQueue::takeOldest() {
  if (calls_.empty()) throw InputError("there is no submitted call to wait for");
  if (running_ == calls_.size()) finishOldest();
  Call call = std::move(calls_.front());
  calls_.pop_front();
  return resultOf(std::move(call));
}

Result CallQueue::takeNewest() {
  drain();
  Call call = std::move(calls_.back());
  calls_.pop_back();
  return resultOf(std::move(call));
}

}  // namespace plait::exec
