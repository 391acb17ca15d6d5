// Real files that change while they are read, and more of them than may be open.
#include "engine/formats/file_set.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>

#include "absl/strings/str_cat.h"
#include "engine/formats/binary/npy.h"
#include "engine/formats/dataset.h"
#include "engine/formats/limits.h"

namespace tdreduce::formats {
namespace {

namespace fs = std::filesystem;

class ShardsOnDisk : public ::testing::Test {
 protected:
  static constexpr int32_t kShards = 3 * kMaxOpenFiles;

  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder_); }

  std::string PathOf(int32_t shard) const {
    return absl::StrCat(folder_, "/", 100 + shard, ".npy");
  }

  static void Write(const std::string& path, int32_t value) {
    std::ofstream(path) << AsNpy({DType::kInt32, {1}, &value})->Text().value();
  }

  std::shared_ptr<TensorReader> WriteAndOpen(FileSet& files) const {
    for (int32_t shard = 0; shard < kShards; ++shard) Write(PathOf(shard), shard);
    return OpenDataset(files, std::vector{folder_ + "/*.npy"}).value().value.readers.front();
  }

  static absl::Status ReadAll(TensorReader& reader, std::vector<int32_t>& values) {
    values.resize(kShards);
    return reader.Read(Box::Whole(reader.shape()), reinterpret_cast<char*>(values.data()));
  }

 private:
  std::string folder_ = ::testing::TempDir() + "shards-XXXXXX";
};

TEST_F(ShardsOnDisk, FewOfThemHoldADescriptor) {
  const auto descriptors = [] {
    return std::distance(fs::directory_iterator("/proc/self/fd"), {});
  };
  const int64_t before = descriptors();
  {
    FileSet files;
    const std::shared_ptr<TensorReader> reader = WriteAndOpen(files);
    std::vector<int32_t> values;
    ASSERT_EQ(ReadAll(*reader, values), absl::OkStatus());
    for (int32_t shard = 0; shard < kShards; ++shard) EXPECT_EQ(values[shard], shard);
    EXPECT_EQ(files.Verify(), absl::OkStatus());
    EXPECT_EQ(descriptors() - before, kMaxOpenFiles);
  }
  EXPECT_EQ(descriptors(), before);
}

// Each change follows the file's creation at once. It would get the same time stamp, had opening
// not waited for the clock's next tick.
TEST_F(ShardsOnDisk, EveryChangeIsAnErrorWhetherTheFileIsOpenOrNot) {
  const std::pair<const char*, std::function<void(const std::string&)>> changes[] = {
      {"cut short", [](auto& path) { fs::resize_file(path, 130); }},
      {"changed", [](auto& path) { Write(path, -1); }},
      {"changed",
       [](auto& path) {
         const auto time = fs::last_write_time(path);
         Write(path, -1);
         fs::last_write_time(path, time);
       }},
      {"replaced",
       [](auto& path) {
         Write(path + ".new", -1);
         fs::rename(path + ".new", path);
       }},
      {"removed", [](auto& path) { fs::remove(path); }}};
  for (const auto& [cause, change] : changes) {
    for (const int32_t shard : {0, kShards - 1}) {
      FileSet files;
      const std::shared_ptr<TensorReader> reader = WriteAndOpen(files);
      change(PathOf(shard));
      std::vector<int32_t> values;
      const absl::Status read = ReadAll(*reader, values);
      EXPECT_TRUE(read.ok() ? shard > 0 : absl::IsDataLoss(read)) << read;
      EXPECT_EQ(files.Verify(), absl::DataLossError(absl::StrCat(PathOf(shard), ": was ", cause,
                                                                 " while it was being read")));
    }
  }
}

}  // namespace
}  // namespace tdreduce::formats
