// The notation of descriptions. tests/python compares the families themselves with `transformers`.
#include <gmock/gmock.h>

#include <filesystem>

#include "ir/frontend/hub/expression.h"
#include "ir/frontend/hub/family.h"
#include "ir/frontend/hub/scope.h"
#include "ir/frontend/json/parameters.h"
#include "support/io/atomic_file.h"
#include "tests/support/refusal.h"

namespace plait::hub {
namespace {

using testing::Contains;
using testing::HasSubstr;

std::string oneLine(const json::Value& value) {
  std::string text = json::print(value, 10000);
  text.pop_back();
  return text;
}

/// Fills `form` where the members of `names` are defined.
std::string filled(const std::string& form, const std::string& names = R"({"n": 7, "list": [1, 3], "none": null})") {
  const json::Value definitions = json::parse(names, "names.json");
  Scope scope;
  for (const json::Field& member : json::Field(definitions).members())
    scope.define(member.key(), [member](Scope& inner) { return inner.fill(member.value()); });
  return oneLine(scope.fill(json::parse(form, "form.json")));
}

TEST(Expressions, MeanWhatTheyDoInPython) {
  for (const auto& [text, value] : std::vector<std::pair<std::string, std::string>>{
           {"1 + 2 * n - 3", "12"},
           {"(0 - n) // 2", "-4"},
           {"(0 - n) % 4", "1"},
           {"n / 2", "3.5"},
           {"not n < 7 and n <= 7", "true"},
           {"none or 0 or 'x'", R"("x")"},
           {"3 in list and not 2 in list", "true"},
           {"undefined if none else 1 if n == 7.0 else undefined", "1"},
           {"min(n, sqrt(6.25))", "2.5"},
           {"digits(2 / 3, 2)", "0.67"},
       }) {
    EXPECT_EQ(filled("\"${" + text + "}\""), value) << text;
  }
}

TEST(Templates, SpliceListsAndDropNulls) {
  EXPECT_EQ(filled(R"([0, "${list}", "${none}", {"if": "${none}", "a": 1}, "h.${n}.x"])"), R"([0, 1, 3, "h.7.x"])");
  EXPECT_EQ(filled(R"({"a": "${none}", "...": {"b": "${list}"}})"), R"({"b": [1, 3]})");
  EXPECT_EQ(filled(R"([{"use": "twice", "n": "${n + 1}"}, "${twice}"])", R"({"n": 1, "twice": "${2 * n}"})"), "[4, 2]");
}

TEST(Templates, NameTheirMistakes) {
  EXPECT_THAT(refusal([] { filled(R"("${m}")"); }), HasSubstr("form.json:1:1: error: 'm' is not defined"));
  EXPECT_THAT(refusal([] { filled(R"("${n +}")"); }), HasSubstr("expected a value"));
  EXPECT_THAT(refusal([] { filled(R"("${n // 0}")"); }), HasSubstr("out of range"));
  EXPECT_THAT(refusal([] { filled(R"("${a}")", R"({"a": "${a}"})"); }), HasSubstr("in terms of itself"));
}

// Has what a mixture of experts needs: dense blocks before routed ones, and a loss over every block's router.
constexpr std::string_view kRouted = R"({
  "extends": "llama",
  "model_type": "routed",
  "settings": {"first_k_dense_replace": {"integer": 0}, "num_experts": {"size": 4}},
  "define": {
    "routes": "${layer >= first_k_dense_replace}",
    "block_name": "${'routed_block' if routes else 'block'}",
    "after_mlp": {"if": "${routes}", "use": "linear", "name": "gate", "to": "${num_experts}", "bias": false},
    "router": "${router_path if routes else null}",
    "router_path": "model.layers.${layer}.gate",
    "task_loss": "lm_loss",
    "more_losses": [
      {"name": "routers", "op": "concat", "in": [{"use": "each_layer", "of": "router"}]},
      {"name": "balance", "op": "mean"},
      {"name": "loss", "op": "add", "in": ["lm_loss", "balance"]}
    ]
  }
})";

TEST(Families, ANewOneIsADescription) {
  std::vector<FamilyFile> files(familyFiles().begin(), familyFiles().end());
  files.push_back({"routed", kRouted});
  std::string folder = testing::TempDir() + "family-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  io::writeFile(folder + "/config.json", R"({"num_hidden_layers": 3, "first_k_dense_replace": 1, "num_experts": 5})");
  const json::Value model = describe(readFamilies(files).back(), Config(folder), {}).model;
  std::filesystem::remove_all(folder);

  EXPECT_THAT(oneLine(model), HasSubstr(R"("op": ["block", "routed_block", "routed_block"])"));
  EXPECT_THAT(oneLine(model), HasSubstr(R"("in": ["model.layers.1.gate", "model.layers.2.gate"])"));
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const plan::State& parameter : frontend::listParameters(model)) shapes[parameter.name] = parameter.shape;
  EXPECT_THAT(shapes, Contains(testing::Pair("model.layers.2.gate.weight", testing::ElementsAre(5, 4096))));
  EXPECT_FALSE(shapes.contains("model.layers.0.gate.weight"));
}

}  // namespace
}  // namespace plait::hub
