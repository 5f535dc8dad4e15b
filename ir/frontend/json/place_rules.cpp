#include "ir/frontend/json/place_rules.h"

#include <fmt/core.h>

#include <charconv>
#include <set>

#include "ir/frontend/json/common.h"
#include "ir/frontend/json/limits.h"
#include "support/text.h"

namespace plait::frontend {
namespace {

using json::Field;

int32_t readDevice(const Field& field) {
  if (field.isNumber()) return static_cast<int32_t>(field.integer(0, kMaxDevices - 1));
  if (field.is<std::string>()) {
    std::string_view text = field.string();
    if (text == "cpu" || text.starts_with("cpu:")) {
      field.fail(quote(text) +
                 " is reserved: one plan runs on one kind of device. Number the devices, and run the plan "
                 "with --backend cpu");
    }
    if (text.starts_with("cuda:")) {
      text.remove_prefix(5);
      int32_t device = -1;
      const char* end = std::from_chars(text.data(), text.data() + text.size(), device).ptr;
      if (end == text.data() + text.size() && device >= 0 && device < kMaxDevices) return device;
    }
  }
  field.expected(fmt::format("a device: N or \"cuda:N\", with N from 0 to {}", kMaxDevices - 1));
}

void readDevices(const Field& field, PlaceRule& rule) {
  const std::vector<Field> replicas = field.oneOrList();
  if (replicas.empty()) field.expected("at least one device");
  const bool nested = replicas[0].is<json::List>();
  rule.shards = static_cast<int32_t>(replicas[0].oneOrList().size());
  if (rule.shards == 0) replicas[0].expected("at least one device");
  std::set<int32_t> seen;
  for (const Field& replica : replicas) {
    const std::vector<Field> shards = replica.oneOrList();
    if (replica.is<json::List>() != nested || std::ssize(shards) != rule.shards) {
      replica.expected(nested ? fmt::format("a list of {}, like the first replica", rule.shards)
                              : "one device, like the first replica");
    }
    for (const Field& shard : shards) {
      rule.devices.push_back(readDevice(shard));
      if (!seen.insert(rule.devices.back()).second) {
        shard.fail(fmt::format("device {} appears twice in this rule", rule.devices.back()));
      }
    }
  }
}

PlaceRule readRule(const Field& field) {
  field.allowKeys({"layers", "devices", "cp", "ep", "split"});
  PlaceRule rule{field.location(), readPatterns(field.required("layers"))};
  if (rule.layers.empty()) field.required("layers").expected("at least one pattern");
  readDevices(field.required("devices"), rule);
  if (const auto cp = field.find("cp")) {
    rule.contextShards = static_cast<int32_t>(cp->integer(1, kMaxDevices));
    if (const int64_t replicas = std::ssize(rule.devices) / rule.shards; replicas % rule.contextShards != 0)
      cp->expected(fmt::format("a number that divides the rule's {}", formatCount(replicas, "replica")));
  }
  if (const auto ep = field.find("ep")) {
    rule.expertShards = static_cast<int32_t>(ep->integer(1, kMaxDevices));
    if (std::ssize(rule.devices) % rule.expertShards != 0)
      ep->expected(fmt::format("a number that divides the rule's {}", formatCount(std::ssize(rule.devices), "device")));
  }
  if (const auto split = field.find("split"))
    rule.split = static_cast<PlaceRule::Split>(1 + split->choice({"column", "row"}));
  return rule;
}

}  // namespace

std::vector<PlaceRule> readPlaceRules(const Field& place, std::span<const std::string> paths) {
  std::vector<PlaceRule> rules;
  for (const Field& item : place.list()) {
    rules.push_back(readRule(item));
    requireMatches(rules.back().layers, paths, "layer");
  }
  return rules;
}

}  // namespace plait::frontend
