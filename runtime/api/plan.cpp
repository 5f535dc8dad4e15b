#include "plait/plan.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/plan/context_axis.h"
#include "runtime/plan/evaluator.h"
#include "runtime/plan/expert_axes.h"
#include "runtime/plan/file.h"
#include "runtime/plan/listing.h"
#include "runtime/plan/parameter_groups.h"
#include "runtime/plan/shards.h"
#include "runtime/plan/summary.h"
#include "runtime/plan/topology.h"
#include "runtime/plan/verify.h"
#include "support/bytes.h"
#include "support/io/atomic_file.h"
#include "support/io/errors.h"
#include "support/io/mapped_file.h"
#include "support/text.h"

namespace plait {
namespace {

std::vector<Dimension> describeShape(const plan::Plan& plan, std::span<const plan::Extent> shape) {
  plan::Evaluator evaluate(plan.extents, plan::sizeBounds(plan));
  std::vector<Dimension> dimensions;
  for (const plan::Extent extent : shape) {
    Dimension& dimension = dimensions.emplace_back(Dimension{.bound = evaluate(extent)});
    for (const plan::Extent part : plan::dependencies(plan.extents, extent)) {
      if (plan.extents[part].kind != plan::ExtentNode::Kind::Size) continue;
      const plan::Size& size = plan.sizes[plan.extents[part].value];
      (size.batch ? dimension.batch : dimension.variable) = true;
      if (part == extent) dimension.size = size.name;
    }
  }
  return dimensions;
}

EntryInfo describeEntry(const plan::Plan& plan, const plan::Entry& entry) {
  EntryInfo info{entry.name, entry.trains, entry.learningRate, entry.needsTotalSteps()};
  if (entry.trains) info.parameterGroups = plan::parameterGroupsOf(entry);
  for (const plan::Input& input : entry.inputs) {
    info.inputs.push_back({input.name, input.dtype, describeShape(plan, input.shape), input.fill});
    if (input.limits.empty()) continue;
    info.inputs.back().indexLimit = std::ranges::min(input.limits, {}, &plan::IndexLimit::limit).limit;
  }
  for (const plan::Output& output : entry.outputs) {
    if (output.role != plan::Output::Role::Value) continue;
    info.outputs.push_back({output.name, output.shard.address.dtype, describeShape(plan, output.shape)});
  }
  return info;
}

/// However many axes the group has, its devices are listed by replica and then by shard.
GroupInfo describeGroup(const plan::Group& group) {
  GroupInfo info{group.replicas(), group.shards(), group.devices, group.layers, plan::contextShards(group)};
  info.expertShards = plan::expertShards(group);
  const std::vector<plan::Axis> data = group.axesOf(plan::AxisRole::Data);
  const std::vector<plan::Axis> tensor = group.axesOf(plan::AxisRole::Tensor);
  for (int64_t position = 0; const int32_t device : group.devices) {
    const plan::Coordinates at = plan::coordinatesAt(group, position++);
    info.devices[at.rankAlong(data) * info.shards + at.rankAlong(tensor)] = device;
  }
  return info;
}

}  // namespace

struct Plan::Impl {
  plan::Plan contents;
  std::vector<SizeInfo> sizes;
  std::vector<WeightInfo> weights;
  std::vector<GroupInfo> groups;
  std::vector<EntryInfo> entries;
};

Plan::Plan(plan::Plan&& contents) {
  plan::verify(contents);
  Impl impl{std::move(contents)};
  const plan::Plan& plan = impl.contents;
  for (const plan::Size& size : plan.sizes) impl.sizes.push_back({size.name, size.bound, size.batch});
  for (const plan::State& state : plan.states) {
    if (!state.isWeight()) continue;
    impl.weights.push_back({state.name, state.dtype, state.shape, state.role == plan::State::Role::Buffer});
  }
  for (const plan::Group& group : plan.groups) impl.groups.push_back(describeGroup(group));
  for (const plan::Entry& entry : plan.entries) impl.entries.push_back(describeEntry(plan, entry));
  impl_ = std::make_shared<const Impl>(std::move(impl));
}

Plan Plan::load(const std::string& path) { return fromBytes(io::MappedFile::open(path)->bytes(), path); }

Plan Plan::fromBytes(std::span<const std::byte> bytes, const std::string& name) {
  plan::Plan contents = plan::deserialize(bytes, name);
  try {
    return Plan(std::move(contents));
  } catch (const InputError& error) {
    io::refuse(name, error.what());
  }
}

bool Plan::isPlanFile(const std::string& path) {
  // A pipe could be read only once.
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  try {
    return plan::hasPlanSignature(io::MappedFile::open(path)->bytes());
  } catch (const Error&) {
    return false;
  }
}

void Plan::save(const std::string& path) const { io::writeFile(path, asText(toBytes())); }
std::vector<std::byte> Plan::toBytes() const { return plan::serialize(contents()); }

const plan::Plan& Plan::contents() const { return impl_->contents; }
const plan::Entry& Plan::contents(std::string_view entry) const {
  return contents().entries[&this->entry(entry) - entries().data()];
}
const std::string& Plan::name() const { return contents().name; }
const std::string& Plan::strategy() const { return contents().strategy; }
std::string_view Plan::precision() const {
  return contents().fp8 ? "fp8" : std::array{"f32", "tf32", "bf16"}[static_cast<int>(contents().precision)];
}
int32_t Plan::deviceCount() const { return contents().deviceCount; }
int32_t Plan::microbatches() const { return contents().microbatches; }
const std::vector<std::string>& Plan::warnings() const { return contents().warnings; }
const std::vector<std::string>& Plan::inputNames() const { return contents().modelInputs; }
const std::vector<SizeInfo>& Plan::sizes() const { return impl_->sizes; }
const std::vector<WeightInfo>& Plan::weights() const { return impl_->weights; }
const std::vector<GroupInfo>& Plan::groups() const { return impl_->groups; }
const std::vector<EntryInfo>& Plan::entries() const { return impl_->entries; }

std::vector<std::string> Plan::optimizerStateNames() const {
  std::vector<std::string> names;
  for (const plan::State& state : contents().states) {
    if (state.role == plan::State::Role::Optimizer) names.push_back(state.name);
  }
  return names;
}

const EntryInfo& Plan::entry(std::string_view name) const {
  const auto found = std::ranges::find(entries(), name, &EntryInfo::name);
  if (found != entries().end()) return *found;
  std::vector<std::string> names;
  std::string list;
  for (const EntryInfo& other : entries()) {
    names.push_back(other.name);
    list += (list.empty() ? "" : ", ") + quote(other.name);
  }
  throw InputError("the model has no entry " + quote(name) + ", only " + list + suggestion(name, names));
}

std::vector<DeviceSummary> Plan::summary(std::string_view entry) const {
  return plan::summarize(contents(), contents(entry));
}

double Plan::modelFlops(std::string_view entry, const std::map<std::string, int64_t>& sizes) const {
  std::vector<double> shares(this->sizes().size(), 1);
  for (const auto& [name, value] : sizes) {
    const auto size = std::ranges::find(this->sizes(), name, &SizeInfo::name);
    if (size == this->sizes().end()) throw InputError("the plan has no size " + quote(name));
    shares[size - this->sizes().begin()] = static_cast<double>(value) / static_cast<double>(size->bound);
  }
  double total = 0;
  for (const plan::FlopsTerm& term : contents(entry).modelFlops) {
    double flops = term.flops;
    for (size_t i = 0; i < std::min(shares.size(), term.powers.size()); ++i)
      flops *= std::pow(shares[i], term.powers[i]);
    total += flops;
  }
  return total;
}

std::string Plan::listing(std::string_view entry) const { return plan::listing(contents(), contents(entry)); }

}  // namespace plait
