#include "runtime/cuda/steps.h"

#include <map>
#include <optional>

#include "runtime/cuda/kernels/chain.h"
#include "runtime/cuda/links.h"
#include "runtime/cuda/waits.h"

namespace plait::cuda {
namespace {

using Moment = Waits::Moment;

void append(Moment& moment, const Moment& more) { moment.insert(moment.end(), more.begin(), more.end()); }

class StepBuilder {
 public:
  StepBuilder(GpuContext& gpuContext, const exec::Binding& binding, bool tune)
      : gpuContext_(gpuContext), commands_(binding.commands), tune_(tune), endOf_(commands_.size()) {}

  std::vector<Step> build() && {
    // cuDNN and NVRTC compile on other threads while the matmuls are chosen on this one.
    forEachLibraryCall([&](LibraryOp& op, const plan::Call& call, const exec::Frame& frame, const Participant&) {
      op.anticipate(call, frame);
    });
    for (const bool inBackground : {false, true}) {
      forEachLibraryCall([&](LibraryOp& op, const plan::Call& call, const exec::Frame& frame, const Participant& who) {
        if (op.preparesInBackground() != inBackground || libraryWork_.contains(indexOf(who))) return;
        if (!prepareChain(op, frame, who))
          libraryWork_[indexOf(who)] = op.prepare(call, frame, who.device->arena.get(), who.queue(), tune_);
      });
    }

    for (size_t index = 0; index < commands_.size();) {
      const std::optional<int64_t> rendezvous = rendezvousOf(commands_[index]);
      std::vector<Participant> participants;
      do {
        if (Device* device = gpuContext_.find(commands_[index].device))
          participants.push_back({device, &commands_[index]});
        ++index;
      } while (index < commands_.size() && rendezvous && rendezvousOf(commands_[index]) == rendezvous);
      if (participants.empty()) continue;
      rendezvous ? addRendezvous(participants) : addAlone(participants.front());
    }
    return std::move(steps_);
  }

 private:
  void forEachLibraryCall(const auto& visit) {
    for (const exec::Command& command : commands_) {
      const auto* compute = std::get_if<exec::Compute>(&command.work);
      const auto* call = compute == nullptr ? nullptr : std::get_if<plan::Call>(compute->operation);
      Device* device = call == nullptr ? nullptr : gpuContext_.find(command.device);
      if (device == nullptr) continue;
      const auto op = gpuContext_.libraries.find(call->op);
      if (op != gpuContext_.libraries.end()) visit(*op->second, *call, compute->frame, Participant{device, &command});
    }
  }

  int32_t indexOf(const Participant& participant) const {
    return static_cast<int32_t>(participant.command - commands_.data());
  }

  /// The command and those on its stream that it announces. Alone if any waits for something that comes after it.
  std::vector<int32_t> chainFrom(int32_t first) const {
    const exec::Command& head = commands_[first];
    std::vector chain{first};
    for (int32_t index = first + 1; index < std::ssize(commands_) && announcesNext(operationOf(chain.back()));
         ++index) {
      const exec::Command& command = commands_[index];
      if (command.device != head.device || command.stream != head.stream) continue;
      if (command.action != head.action || !std::holds_alternative<exec::Compute>(command.work) ||
          std::ranges::any_of(command.after, [&](int32_t earlier) { return earlier > first; }))
        return {first};
      chain.push_back(index);
    }
    return chain;
  }

  const plan::Operation& operationOf(int32_t command) const {
    return *std::get<exec::Compute>(commands_[command].work).operation;
  }

  /// If it succeeds, the participant's step does the work of its whole chain, and waits for all that the chain does.
  bool prepareChain(LibraryOp& op, const exec::Frame& frame, const Participant& who) {
    const std::vector<int32_t> chain = chainFrom(indexOf(who));
    if (chain.size() == 1) return false;
    std::vector<const plan::Operation*> operations;
    operations.reserve(chain.size());
    for (const int32_t command : chain) operations.push_back(&operationOf(command));
    Work work = op.prepareChain(operations, frame, who.device->arena.get(), who.queue(), tune_);
    if (!work) return false;
    for (const int32_t command : chain) {
      libraryWork_[command] = std::exchange(work, {});
      std::ranges::copy(commands_[command].after, std::back_inserter(chainWaits_[chain.front()]));
    }
    return true;
  }

  /// What the participant's command follows.
  Moment arrivalOf(const Participant& participant) {
    Moment after;
    const auto chain = chainWaits_.find(indexOf(participant));
    for (const int32_t command : chain != chainWaits_.end() ? chain->second : participant.command->after)
      append(after, endOf_[command]);
    return waits_.pass(participant.queue().stream(), after);
  }

  /// The participant's command ends then, with no work of its own.
  void endAt(const Participant& participant, const Moment& moment) {
    endOf_[indexOf(participant)] = waits_.pass(participant.queue().stream(), moment);
  }

  /// The participant's command ends with this step, unless it is given another end.
  Moment add(const Participant& participant, const Moment& after, Work work = {}) {
    cudaStream_t stream = participant.queue().stream();
    Step step{.stream = stream, .after = waits_.add(stream, after), .work = std::move(work)};
    for (const size_t earlier : step.after) {
      if (!steps_[earlier].ended) steps_[earlier].ended = createEvent();
    }
    bool& followsKernel = followsKernel_[stream];
    followsKernel = followsKernel && step.after.empty();
    if (step.work) {
      step.overlap = followsKernel;
      step.commands = {indexOf(participant)};
      step.label = participant.command->label;
      followsKernel = std::holds_alternative<exec::Compute>(participant.command->work);
    }
    steps_.push_back(std::move(step));
    return endOf_[indexOf(participant)] = {steps_.size() - 1};
  }

  void addAlone(const Participant& participant) {
    const auto* compute = std::get_if<exec::Compute>(&participant.command->work);
    if (compute == nullptr) {
      endAt(participant, arrivalOf(participant));
      return;
    }
    const auto prepared = libraryWork_.find(indexOf(participant));
    Work work = prepared != libraryWork_.end()
                    ? std::move(prepared->second)
                    : asWork(participant.queue().kernels().prepare(*compute->operation, compute->frame,
                                                                   participant.device->arena.get()));
    // An empty instruction still has a time.
    if (!work) work = [](cudaStream_t, bool) {};
    add(participant, arrivalOf(participant), std::move(work));
  }

  void addRendezvous(std::span<const Participant> participants) {
    RendezvousWork rendezvous = prepareRendezvous(gpuContext_, participants);
    Moment start;
    for (const Participant& participant : participants) append(start, arrivalOf(participant));
    const Participant& leader = participants.front();
    Moment end;
    if (rendezvous.shares.size() == 1) {
      end = add(leader, start, std::move(rendezvous.shares.front()));
      Step& step = steps_.back();
      for (const Participant& participant : participants.subspan(1)) step.commands.push_back(indexOf(participant));
      step.awaited = std::move(rendezvous.awaited);
      if (!step.awaited.empty()) step.ended = createEvent();
    } else {
      // The leader gathers the others and releases them, so the waits grow with the participants and not their square.
      start = add(leader, start);
      for (size_t i = 0; i < participants.size(); ++i)
        append(end, add(participants[i], start, std::move(rendezvous.shares[i])));
      end = add(leader, end);
    }
    for (const Participant& participant : participants) endAt(participant, end);
  }

  GpuContext& gpuContext_;
  const std::vector<exec::Command>& commands_;
  bool tune_;
  std::map<int32_t, Work> libraryWork_;                 // By command.
  std::map<int32_t, std::vector<int32_t>> chainWaits_;  // By a chain's first command.
  std::vector<Step> steps_;
  Waits waits_;
  std::vector<Moment> endOf_;  // By command.
  std::map<cudaStream_t, bool> followsKernel_;
};

}  // namespace

std::vector<Step> prepareSteps(GpuContext& gpuContext, const exec::Binding& binding, bool tune) {
  return StepBuilder(gpuContext, binding, tune).build();
}

std::vector<Stretch> findStretches(const std::vector<Step>& steps) {
  std::vector<Stretch> stretches;
  std::map<cudaStream_t, size_t> open;
  for (size_t index = 0; const Step& step : steps) {
    if (!step.after.empty() || !step.awaited.empty()) open.erase(step.stream);
    const auto [place, starts] = open.try_emplace(step.stream, stretches.size());
    if (starts) stretches.emplace_back();
    stretches[place->second].push_back(index++);
    if (step.ended) open.erase(place);
  }
  return stretches;
}

}  // namespace plait::cuda
