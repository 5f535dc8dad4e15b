// The file formats are tested from outside, against NumPy, in tests/cli/test_data.py.
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "runtime/io/safetensors.h"
#include "support/bytes.h"
#include "tests/support/refusal.h"

namespace plait::io {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Files : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  std::string contents(const std::string& name) const {
    return std::string(asText(MappedFile::open(path(name))->bytes()));
  }
  int64_t fileCount() const { return std::distance(std::filesystem::directory_iterator(folder_), {}); }

  void writeSafetensors(const std::string& name, const std::string& header, size_t bodyBytes) const {
    const uint64_t length = header.size();
    writeFile(path(name),
              std::string(asText(std::as_bytes(std::span(&length, 1)))) + header + std::string(bodyBytes, '\0'));
  }

 private:
  std::string folder_ = ::testing::TempDir() + "plait-XXXXXX";
};

TEST_F(Files, AnAbandonedFileLeavesTheOldOneAndNothingElse) {
  writeFile(path("out"), "old");
  AtomicFile(path("out")).append(asBytes("new"));
  EXPECT_EQ(contents("out"), "old");
  EXPECT_EQ(fileCount(), 1);
}

TEST_F(Files, ReplacingKeepsLinksAndPermissions) {
  ASSERT_EQ(::symlink("real", path("link").c_str()), 0);
  writeFile(path("link"), "old");
  ASSERT_EQ(::chmod(path("real").c_str(), 0666), 0);
  writeFile(path("link"), "new");
  EXPECT_EQ(contents("real"), "new");
  EXPECT_EQ(std::filesystem::status(path("real")).permissions(), std::filesystem::perms{0666});
}

TEST_F(Files, TensorsWrittenInAnyOrderReadBack) {
  const std::array<TensorDeclaration, 2> tensors{{{"b", Scalar::F32, {3}}, {"a \"1\"", Scalar::I64, {1, 2}}}};
  const std::array<float, 3> floats{1.5, -2, 3};
  const std::array<int64_t, 2> integers{-7, int64_t{1} << 60};
  SafetensorsWriter writer(path("t"), tensors, {{"format", "pt"}});
  writer.write(1, 0, std::as_bytes(std::span(integers)));
  writer.write(0, 4, std::as_bytes(std::span(floats).subspan(1)));
  EXPECT_THROW(writer.commit(), InternalError);
  writer.write(0, 0, std::as_bytes(std::span(floats).first(1)));
  writer.commit();

  const TensorSet set = openSafetensors(path("t"));
  EXPECT_THAT(set.names(), ElementsAre("a \"1\"", "b"));
  EXPECT_THAT(contents("t"), HasSubstr(R"("__metadata__":{"format":"pt"})"));
  std::array<float, 2> tail{};
  set.find("b")->read(1, std::span<float>(tail));
  EXPECT_THAT(tail, ElementsAre(-2, 3));
  std::array<int64_t, 2> read{};
  set.find("a \"1\"")->read(0, std::span<int64_t>(read));
  EXPECT_EQ(read, integers);
}

TEST_F(Files, AnIndexJoinsFilesOfItsOwnFolder) {
  writeSafetensors("1.safetensors", R"({"a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}})", 1);
  writeSafetensors("2.safetensors", R"({"b": {"dtype": "BF16", "shape": [], "data_offsets": [0, 2]}})", 2);
  const auto open = [&](const std::string& map) {
    writeFile(path("model.safetensors.index.json"), R"({"weight_map": )" + map + "}");
    return openSafetensors(path("")).names();
  };
  EXPECT_THAT(open(R"({"b": "2.safetensors", "a": "1.safetensors"})"), ElementsAre("a", "b"));
  EXPECT_THAT(refusal([&] { open(R"({"b": "1.safetensors"})"); }), HasSubstr("'b' is missing"));
  EXPECT_THAT(refusal([&] { open(R"({"a": "../1.safetensors"})"); }), HasSubstr("own folder"));
}

TEST_F(Files, DamageIsNamed) {
  const std::string good = R"("w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]})";
  const std::pair<std::string, const char*> cases[] = {
      {"{" + good, "not a JSON object"},
      {"{" + good + "," + good + "}", "'w' stands twice"},
      {"{" + good + R"(, "v": {"dtype": "U8", "shape": [1], "data_offsets": [7, 8]}})", "'w' and 'v' overlap"},
      {R"({"w": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}})", "'w' ends at byte 12"},
      {R"({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 8]}})", "'w' takes 8 bytes"},
      {R"({"w": {"dtype": "C64", "shape": [1], "data_offsets": [0, 8]}})", "'w' has dtype 'C64'"},
      {R"({"w": {"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]}})", "'w' has a damaged description"},
      {R"({"w": {"dtype": "U8", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}})", "2^56 elements"},
      {R"({"w": 3})", "'w' has a damaged description"},
  };
  for (const auto& [header, message] : cases) {
    writeSafetensors("bad", header, 8);
    EXPECT_THAT(refusal([&] { openSafetensors(path("bad")); }), HasSubstr(message));
  }
}

}  // namespace
}  // namespace plait::io
