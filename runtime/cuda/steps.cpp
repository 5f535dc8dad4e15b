#include "runtime/cuda/steps.h"

#include <map>
#include <optional>

#include "runtime/cuda/links.h"
#include "runtime/cuda/waits.h"

namespace plait::cuda {
namespace {

using Moment = Waits::Moment;

void append(Moment& moment, const Moment& more) { moment.insert(moment.end(), more.begin(), more.end()); }

template <typename Operation>
const Operation* operationOf(const exec::Command& command) {
  const auto* compute = std::get_if<exec::Compute>(&command.work);
  return compute == nullptr ? nullptr : std::get_if<Operation>(compute->operation);
}

class StepBuilder {
 public:
  StepBuilder(Station& station, const exec::Binding& binding, bool tune)
      : station_(station), commands_(binding.commands), tune_(tune), endOf_(commands_.size()) {}

  std::vector<Step> build() && {
    // cuDNN and NVRTC compile on other threads while the products are chosen on this one.
    std::vector<Work> products(commands_.size());
    forEach<plan::Attention>([&](size_t, const auto& attention, const exec::Frame& frame, const Party&) {
      station_.attention.anticipate(attention, frame);
    });
    forEach<plan::Matmul>([&](size_t index, const auto& matmul, const exec::Frame& frame, const Party& party) {
      products[index] = station_.matmuls.prepare(matmul, frame, party.device->arena.get(), party.queue(), tune_);
    });

    for (size_t index = 0; index < commands_.size();) {
      const std::optional<int64_t> meeting = meetingOf(commands_[index]);
      std::vector<Party> parties;
      do {
        if (Device* device = station_.find(commands_[index].device)) parties.push_back({device, &commands_[index]});
        ++index;
      } while (index < commands_.size() && meeting && meetingOf(commands_[index]) == meeting);
      if (parties.empty()) continue;
      meeting ? addMeeting(parties) : addAlone(parties.front(), std::move(products[index - 1]));
    }
    return std::move(steps_);
  }

 private:
  template <typename Operation>
  void forEach(const auto& visit) {
    for (size_t index = 0; index < commands_.size(); ++index) {
      const exec::Command& command = commands_[index];
      const auto* operation = operationOf<Operation>(command);
      Device* device = operation == nullptr ? nullptr : station_.find(command.device);
      if (device) visit(index, *operation, std::get<exec::Compute>(command.work).frame, Party{device, &command});
    }
  }

  int32_t indexOf(const Party& party) const { return static_cast<int32_t>(party.command - commands_.data()); }

  /// What the party's command follows.
  Moment arrivalOf(const Party& party) {
    Moment after;
    for (const int32_t command : party.command->after) append(after, endOf_[command]);
    return waits_.pass(party.queue().stream(), after);
  }

  /// The party's command ends then, with no work of its own.
  void endAt(const Party& party, const Moment& moment) {
    endOf_[indexOf(party)] = waits_.pass(party.queue().stream(), moment);
  }

  /// The party's command ends with this step, unless it is given another end.
  Moment add(const Party& party, const Moment& after, Work work = {}) {
    cudaStream_t stream = party.queue().stream();
    Step step{.stream = stream, .after = waits_.add(stream, after), .work = std::move(work)};
    for (const size_t earlier : step.after) {
      if (!steps_[earlier].ended) steps_[earlier].ended = createEvent();
    }
    bool& followsKernel = followsKernel_[stream];
    followsKernel = followsKernel && step.after.empty();
    if (step.work) {
      step.overlap = followsKernel;
      step.commands = {indexOf(party)};
      step.label = party.command->label;
      followsKernel = std::holds_alternative<exec::Compute>(party.command->work);
    }
    steps_.push_back(std::move(step));
    return endOf_[indexOf(party)] = {steps_.size() - 1};
  }

  void addAlone(const Party& party, Work product) {
    const auto* compute = std::get_if<exec::Compute>(&party.command->work);
    if (compute == nullptr) {
      endAt(party, arrivalOf(party));
      return;
    }
    const bool isProduct = operationOf<plan::Matmul>(*party.command) != nullptr;
    Work work = isProduct ? std::move(product) : prepareKernels(*compute, party);
    // An empty instruction still has a time.
    if (!work) work = [](cudaStream_t, bool) {};
    add(party, arrivalOf(party), std::move(work));
  }

  Work prepareKernels(const exec::Compute& compute, const Party& party) {
    std::byte* arena = party.device->arena.get();
    return std::visit(
        [&]<typename Operation>(const Operation& operation) -> Work {
          if constexpr (std::is_same_v<Operation, plan::Attention>) {
            return station_.attention.prepare(operation, compute.frame, arena, party.queue());
          } else if constexpr (std::is_same_v<Operation, plan::Matmul> || std::is_same_v<Operation, plan::Collective>) {
            throw InternalError("a product or a collective was taken for a kernel");
          } else {
            return asWork(party.queue().kernels().prepare(operation, compute.frame, arena));
          }
        },
        *compute.operation);
  }

  void addMeeting(std::span<const Party> parties) {
    MeetingWork meeting = prepareMeeting(station_, parties);
    Moment start;
    for (const Party& party : parties) append(start, arrivalOf(party));
    const Party& leader = parties.front();
    Moment end;
    if (meeting.shares.size() == 1) {
      end = add(leader, start, std::move(meeting.shares.front()));
      Step& step = steps_.back();
      for (const Party& party : parties.subspan(1)) step.commands.push_back(indexOf(party));
      step.awaited = std::move(meeting.awaited);
      if (!step.awaited.empty()) step.ended = createEvent();
    } else {
      // The leader gathers the others and releases them, so the waits grow with the parties and not their square.
      start = add(leader, start);
      for (size_t i = 0; i < parties.size(); ++i) append(end, add(parties[i], start, std::move(meeting.shares[i])));
      end = add(leader, end);
    }
    for (const Party& party : parties) endAt(party, end);
  }

  Station& station_;
  const std::vector<exec::Command>& commands_;
  bool tune_;
  std::vector<Step> steps_;
  Waits waits_;
  std::vector<Moment> endOf_;  // By command.
  std::map<cudaStream_t, bool> followsKernel_;
};

}  // namespace

std::vector<Step> prepareSteps(Station& station, const exec::Binding& binding, bool tune) {
  return StepBuilder(station, binding, tune).build();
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
