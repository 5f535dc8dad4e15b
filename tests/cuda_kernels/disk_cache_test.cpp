#include "runtime/cuda/kernels/disk_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace plait::testing {
namespace {

class DiskCacheTest : public ::testing::Test {
 protected:
  ~DiskCacheTest() override { std::filesystem::remove_all(root_); }

  std::filesystem::path onlyFile() const { return *std::filesystem::directory_iterator(folder_); }

  std::string root_ = ::testing::TempDir() + "plait-cache-" + std::to_string(getpid());
  std::string folder_ = root_ + "/not/yet/there";
  cuda::DiskCache cache_{folder_};
};

TEST_F(DiskCacheTest, GivesBackWhatWasWritten) {
  const std::string value("a\0b\n", 4);
  EXPECT_EQ(cache_.read("key"), std::nullopt);
  cache_.write("key", "old");
  cache_.write("key", value);
  EXPECT_EQ(cuda::DiskCache(folder_).read("key"), value);
  EXPECT_EQ(cache_.read("other"), std::nullopt);
}

TEST_F(DiskCacheTest, DamageMakesAnEntryMissing) {
  cache_.write("key", "value");
  const uintmax_t size = std::filesystem::file_size(onlyFile());
  for (uintmax_t place = 0; place < size; ++place) {
    std::fstream(onlyFile()).seekp(place).put('#');
    EXPECT_EQ(cache_.read("key"), std::nullopt) << "changed at " << place;
    cache_.write("key", "value");
    std::filesystem::resize_file(onlyFile(), place);
    EXPECT_EQ(cache_.read("key"), std::nullopt) << "cut at " << place;
    cache_.write("key", "value");
  }
  EXPECT_EQ(cache_.read("key"), "value");
}

TEST_F(DiskCacheTest, AFolderThatCannotBeMadeKeepsNothing) {
  std::ofstream(root_) << "a file";
  cache_.write("key", "value");
  EXPECT_EQ(cache_.read("key"), std::nullopt);
}

}  // namespace
}  // namespace plait::testing
