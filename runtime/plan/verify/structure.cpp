// Checks the tables of a plan, and the indices between them.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/plan/parameter_groups.h"
#include "runtime/plan/references.h"
#include "runtime/plan/shards.h"
#include "runtime/plan/verify/checks.h"
#include "support/text.h"

namespace plait::plan::checks {
namespace {

constexpr int32_t kMaxDevices = 1 << 20;
constexpr int32_t kMaxMicrobatches = 1 << 20;

/// Sums of a few such numbers cannot overflow.
bool isByteCount(int64_t bytes) { return bytes >= 0 && bytes <= int64_t{1} << 58; }
bool isOffset(int64_t bytes) { return isByteCount(bytes) && bytes % kAlignment == 0; }

void checkExtents(const Plan& plan) {
  for (const Size& size : plan.sizes) require(size.bound >= 1, "a size has a bound below 1");
  for (uint32_t index = 0; const ExtentNode& node : plan.extents.nodes()) {
    switch (node.kind) {
      case ExtentNode::Kind::Constant: break;
      case ExtentNode::Kind::Size: require(inRange(node.value, plan.sizes), "an extent names no size"); break;
      case ExtentNode::Kind::Coordinate:
        require(node.value == kMicrobatchAxis || inRange(node.value, plan.groups[0].axes), "an extent names no axis");
        break;
      default: require(std::max(node.lhs, node.rhs) < Extent{index}, "an extent depends on a later one");
    }
    ++index;
  }
}

void checkMesh(const Group& group, const Group& first) {
  const auto alike = [](const MeshAxis& a, const MeshAxis& b) { return a.name == b.name && a.role == b.role; };
  require(std::ranges::equal(group.axes, first.axes, alike), "the groups have different axes");
  int64_t devices = 1;
  for (const MeshAxis& axis : group.axes) {
    require(findNamed(group.axes, axis.name) == &axis, "two axes have one name");
    devices *= axis.size;
    require(axis.size >= 1 && devices <= kMaxDevices, "an axis has an impossible size");
  }
  require(devices == std::ssize(group.devices), "a group's devices do not fill its mesh");
}

/// For each device, its groups in rising order.
std::vector<std::vector<int32_t>> checkGroups(const Plan& plan) {
  std::vector<std::vector<int32_t>> groupsOf(plan.deviceCount);
  for (int32_t index = 0; const Group& group : plan.groups) {
    checkMesh(group, plan.groups[0]);
    for (const int32_t device : group.devices) {
      require(inRange(device, groupsOf), "a group has a device that the plan lacks");
      require(groupsOf[device].empty() || groupsOf[device].back() != index, "a group has a device twice");
      groupsOf[device].push_back(index);
    }
    ++index;
  }
  return groupsOf;
}

void checkLayouts(const Plan& plan) {
  const std::vector<std::vector<int32_t>> groupsOf = checkGroups(plan);
  for (const Slot& slot : plan.slots) {
    require(inRange(slot.group, plan.groups), "a slot names no group");
    require(isByteCount(slot.bytes), "a slot has an impossible size");
  }
  std::vector<bool> classified(plan.deviceCount);
  for (const DeviceClass& layout : plan.classes) {
    require(!layout.devices.empty(), "a class has no devices");
    for (const int32_t device : layout.devices) {
      require(inRange(device, classified) && !classified[device], "a class has a device that is unknown or taken");
      require(groupsOf[device] == groupsOf[layout.devices[0]], "the devices of a class are in different groups");
      classified[device] = true;
    }
    require(isByteCount(layout.stateBytes), "a class's states have an impossible size");
    require(layout.addresses.size() == plan.slots.size(), "a class does not list every slot");
    for (size_t index = 0; const Slot& slot : plan.slots) {
      const std::vector<int64_t>& instances = layout.addresses[index++];
      if (!std::ranges::binary_search(groupsOf[layout.devices[0]], slot.group)) continue;
      require(std::ssize(instances) == (slot.perMicrobatch ? plan.microbatches : 1),
              "a slot lacks an address for an instance");
      require(std::ranges::all_of(instances, isOffset), "a slot's address is impossible or not aligned");
    }
  }
  require(std::ranges::count(classified, false) == 0, "a device is in no class");
}

void checkReferences(const Plan& plan) {
  const References references = referencesOf(plan);
  for (const Extent extent : references.extents) {
    require(inRange(static_cast<int64_t>(extent), plan.extents.nodes()), "a field names no extent");
  }
  for (const Address* address : references.addresses) {
    require(inRange(address->slot, plan.slots), "an address names no slot");
    require(isOffset(address->base), "an address has a base that is impossible or not aligned");
  }
}

void checkCopies(std::span<const Shard> copies, DType dtype, size_t rank) {
  require(dtype == computeType(dtype), "its dtype is neither f32 nor i64");
  for (const Shard& shard : copies) {
    require(shard.axes.size() == rank, "a shard has another rank than its tensor");
    require(computeType(shard.address.dtype) == dtype, "a shard has another dtype than its tensor");
    require(!isFloat8(shard.address.dtype), "a shard is stored in FP8");
  }
}

void checkState(const Plan& plan, const State& state) {
  checkCopies(state.copies, state.dtype, state.shape.size());
  require(!state.copies.empty(), "it has no copy");
  for (const Shard& shard : state.copies)
    require(!plan.slots[shard.address.slot].perMicrobatch, "it is per micro-batch");
  const Initializer& rule = state.initializer;
  const int64_t count = countOf(state.shape);
  require(rule.kind != Initializer::Kind::Values || std::ssize(rule.values) == count, "its values do not fill it");
  if (rule.kind == Initializer::Kind::Cosines || rule.kind == Initializer::Kind::Sines) {
    require(state.shape.size() == 2 && std::ssize(rule.values) == state.shape[1],
            "it has not one frequency for each column");
  }
  require(rule.zeroRow < 0 || (!state.shape.empty() && rule.zeroRow < state.shape[0]), "it lacks its row of zeros");
}

void checkStaged(const Entry& entry) {
  for (const FlopsTerm& term : entry.modelFlops) {
    const auto isFinite = [](double value) { return std::isfinite(value); };
    require(isFinite(term.flops) && std::ranges::all_of(term.powers, isFinite), "its count of operations is no number");
  }
  for (const Input& input : entry.inputs) {
    within([&] { return "input " + quote(input.name); },
           [&] {
             checkCopies(input.copies, input.dtype, input.shape.size());
             if (isFloat(input.dtype)) return require(input.limits.empty(), "it has limits, but no integers");
             for (const Shard& shard : input.copies) {
               require(shard.address.dtype == DType::I64, "its integers are staged in fewer than 64 bits");
             }
             require(std::abs(input.fill.value_or(0)) < 0x1p63, "its default is no integer");
             for (const IndexLimit& limit : input.limits) require(limit.limit >= 0, "it has a negative limit");
           });
  }
  const std::vector<OptimizerSettings> groups = parameterGroupsOf(entry);
  for (const Control& control : entry.controls) {
    require(control.address.dtype == (control.isSetting() ? DType::F32 : DType::I64), "a control has the wrong dtype");
    require(!control.isSetting() || settingFor(control, groups).has_value(), "a control's setting is missing");
  }
  for (const Output& output : entry.outputs) {
    within([&] { return "output " + quote(output.name); },
           [&] { checkCopies({&output.shard, 1}, output.shard.address.dtype, output.shape.size()); });
  }
}

void checkSchedule(const Entry& entry, const DeviceSchedule& schedule, const DeviceClass& layout) {
  require(isByteCount(schedule.arenaBytes) && layout.stateBytes <= schedule.arenaBytes,
          "the states lie outside the arena");
  for (const ByteRange& range : {schedule.inputs, schedule.outputs}) {
    require(isOffset(range.start) && isOffset(range.bytes), "inputs or outputs have an impossible place");
    if (range.bytes == 0) continue;
    require(range.start >= layout.stateBytes, "inputs or outputs lie among the states");
    require(range.start + range.bytes <= schedule.arenaBytes, "inputs or outputs lie outside the arena");
  }
  for (const DeviceSchedule::Step& step : schedule.steps) {
    require(inRange(step.action, entry.actions), "a step names no action");
  }
}

void checkEntry(const Plan& plan, const Entry& entry) {
  checkStaged(entry);
  for (const Fragment& fragment : entry.fragments) {
    within([&] { return quote(fragment.name); }, [&] { instructions(plan, fragment); });
  }
  for (const Transfer& transfer : entry.transfers) {
    within([&] { return "transfer " + quote(transfer.label); }, [&] { axes(plan, transfer.pairedAxes); });
    if (transfer.source.address.dtype == transfer.destination.address.dtype) continue;
    throw InputError(fmt::format("transfer {} sends one dtype and receives another", quote(transfer.label)));
  }
  for (const Action& action : entry.actions) {
    require(action.kind == Action::Kind::Fragment ? inRange(action.index, entry.fragments)
                                                  : inRange(action.index, entry.transfers),
            "an action names no fragment or transfer");
    require(action.microbatch >= 0 && action.microbatch < plan.microbatches, "an action names no micro-batch");
  }
  require(entry.schedules.size() == plan.classes.size(), "it has not one schedule for each class");
  for (size_t index = 0; index < plan.classes.size(); ++index) {
    checkSchedule(entry, entry.schedules[index], plan.classes[index]);
  }
}

}  // namespace

void structure(const Plan& plan) {
  require(plan.deviceCount >= 1 && plan.deviceCount <= kMaxDevices, "its number of devices is impossible");
  require(plan.microbatches >= 1 && plan.microbatches <= kMaxMicrobatches, "its number of micro-batches is impossible");
  require(!plan.groups.empty(), "it has no group");
  checkExtents(plan);
  checkLayouts(plan);
  checkReferences(plan);
  for (size_t index = 0; index < plan.programs.size(); ++index) {
    within([&] { return fmt::format("program {}", index); }, [&] { program(plan.programs[index]); });
  }
  std::set<std::string_view> names;
  for (const State& state : plan.states) {
    within([&] { return "state " + quote(state.name); },
           [&] {
             require(state.role == State::Role::Constant || names.insert(state.name).second, "it stands twice");
             checkState(plan, state);
           });
  }
  for (const Entry& entry : plan.entries) {
    within([&] { return "entry " + quote(entry.name); }, [&] { checkEntry(plan, entry); });
  }
}

}  // namespace plait::plan::checks
