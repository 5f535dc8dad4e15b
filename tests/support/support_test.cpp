#include <gtest/gtest.h>

#include "support/json_field.h"
#include "support/pattern.h"
#include "tests/support/refusal.h"

namespace plait {
namespace {

std::string reprint(std::string_view text) { return json::print(json::parse(text, "f.json")); }

std::string parseError(std::string_view text) {
  return refusal([&] { json::parse(text, "f.json"); });
}

std::string utf16(std::u16string_view text, bool bigEndian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(bigEndian ? unit >> 8 : unit);
    bytes += static_cast<char>(bigEndian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Json, ReadsFilesAsPeopleSaveThem) {
  const std::string clean = "{\"z\": [1, 2.0], \"é😀\": \"a//b,]\"}\n";
  EXPECT_EQ(reprint(clean), clean);
  EXPECT_EQ(reprint("\xef\xbb\xbf" + clean), clean);
  EXPECT_EQ(reprint("// top\r\n{\"z\": [1, 2.0, /* , */ ],\r\"é😀\": \"a//b,]\", // end\n}"), clean);
  const std::u16string wide = u"{\"z\": [1, 2.0], \"é😀\": \"a//b,]\"}";
  for (const bool bigEndian : {false, true}) {
    EXPECT_EQ(reprint(utf16(wide, bigEndian)), clean);
    EXPECT_EQ(reprint(utf16(u"\ufeff" + wide, bigEndian)), clean);
  }
}

TEST(Json, CountsLinesAndCharacters) {
  const json::Value value = json::parse("{/* é\r\n é */ \"é\": [true,\r\n\t\"\\\"\", 7]}", "f.json");
  const json::Field list = json::Field(value).required("é");
  EXPECT_EQ(formatMessage(list.keyLocation(), "note", "key"), "f.json:2:7: note: key");
  EXPECT_EQ(formatMessage(list.list()[2].location(), "note", "item"), "f.json:3:8: note: item");
}

TEST(Json, NamesWhatIsMalformed) {
  EXPECT_EQ(parseError("{\"a\": 1,\n \"a\": 2}"),
            "f.json:2:2: error: the key 'a' appears twice\nf.json:1:2: note: the first is here");
  EXPECT_EQ(parseError("{\"a\": 1\n \"b\": 2}"),
            "f.json:2:2: error: invalid JSON at '\"b\": 2}': unexpected string literal; expected '}'");
  EXPECT_EQ(parseError("{'a': 1}"),
            "f.json:1:2: error: invalid JSON at ''a': 1}': strings need straight double quotes");
  EXPECT_EQ(parseError("[True]"), "f.json:1:2: error: invalid JSON at 'True]': invalid literal");
  EXPECT_EQ(parseError("[1] /* x"), "f.json:1:5: error: this comment has no closing '*/'");
  EXPECT_EQ(parseError(" \n"), "f.json:1:1: error: found no value, expected JSON");
  EXPECT_EQ(parseError(std::string(100, '[')), "f.json:1:65: error: nested deeper than the limit of 64 levels");
  for (const std::string_view text : {"[,]", "[1,,]", "{\"a\":,}", "[1] 2", "[1e999]", "\"\xff\"", "\"a\\", "[1"}) {
    EXPECT_TRUE(parseError(text).starts_with("f.json:1:")) << text << ": " << parseError(text);
  }
  EXPECT_EQ(refusal([] { json::parseFile("/"); }), "/: error: cannot read the file: Is a directory");
}

TEST(Json, BreaksLongValuesIntoLines) {
  EXPECT_EQ(json::print(json::parse(R"({"a": [1], "b": [{"c": "\n", "d": 100000}, {}]})", "f"), 20),
            "{\n  \"a\": [1],\n  \"b\": [\n    {\"c\": \"\\u000a\", \"d\": 100000},\n    {}\n  ]\n}\n");
}

TEST(JsonField, ChecksTypesRangesAndKeys) {
  const json::Value value = json::parse(R"({"n": 512.0, "x": [0.5], "bais": "gpip", "description": 1})", "f.json");
  const json::Field field(value, "layer 'fc'");
  EXPECT_EQ(field.required("n").integer(1), 512);
  EXPECT_EQ(refusal([&] { field.required("n").integer(0, 3); }),
            "f.json:1:7: error: layer 'fc': 'n' is 512.0, expected an integer from 0 to 3");
  EXPECT_EQ(refusal([&] { field.required("x").list()[0].integer(); }),
            "f.json:1:20: error: layer 'fc': 'x[0]' is 0.5, expected an integer");
  EXPECT_EQ(refusal([&] { field.allowKeys({"n", "x", "bias"}); }),
            "f.json:1:26: error: layer 'fc': unknown key 'bais'; did you mean 'bias'?");
  EXPECT_EQ(refusal([&] { field.required("bais").choice({"gpipe", "1f1b"}); }),
            "f.json:1:34: error: layer 'fc': 'bais' is \"gpip\", expected 'gpipe' or '1f1b'; did you mean 'gpipe'?");
  EXPECT_EQ(refusal([&] { field.allowKeys({"n", "x", "bais"}); }), "(accepted)");
}

TEST(Pattern, CoversWhatIsInsideAMatch) {
  EXPECT_TRUE(Pattern("h.1").covers("h.1.attn"));
  EXPECT_FALSE(Pattern("h.1").covers("h.10"));
  EXPECT_FALSE(Pattern("attn").covers("h.1.attn"));
  EXPECT_TRUE(Pattern("*.bias").covers("h.1.attn.bias"));
  EXPECT_FALSE(Pattern("").covers("h"));
  EXPECT_TRUE(Pattern("h.*").covers("h.12.attn.proj"));
}

TEST(Pattern, MatchesIntegersInARange) {
  const Pattern pattern("h.{2..11}");
  for (int i = 0; i < 30; ++i) EXPECT_EQ(pattern.covers("h." + std::to_string(i)), i >= 2 && i <= 11) << i;
  EXPECT_FALSE(pattern.covers("h.02"));
  EXPECT_TRUE(Pattern("{0..99999999999999999999999}").covers("0"));
  EXPECT_TRUE(Pattern("{1..2}{3..40}").covers("134"));
  EXPECT_TRUE(Pattern("a{1..}").covers("a{1..}"));
}

TEST(Pattern, ManyStarsDoNotBacktrack) {
  std::string stars;
  for (int i = 0; i < 100; ++i) stars += "*a";
  EXPECT_FALSE(Pattern(stars + "b").covers(std::string(500, 'a')));
  EXPECT_TRUE(Pattern(stars).covers(std::string(500, 'a')));
}

}  // namespace
}  // namespace plait
