// Damaged files. tests/client/cli/test_formats.py checks against NumPy that sound ones read
// correctly.
#include "engine/formats/formats.h"

#include <gtest/gtest.h>

#include <random>
#include <sstream>

#include "tests/formats/read_bytes.h"
#include "tests/formats/samples.h"

namespace tdreduce::formats {
namespace {

std::string SampleFile(const Format& format) {
  static const double kFloats[] = {1.5, -2e-300, 3, 4, 5, 6};
  static const int16_t kIntegers[] = {7, -8, 9};
  const Tensor floats{DType::kFloat64, {2, 3}, kFloats};
  const TensorDict inner{.entries = {{"i", Tensor{DType::kInt16, {3}, kIntegers}}}};
  const Value dict = TensorDict{.entries = {{"f", floats}, {"inner", inner}}};
  std::ostringstream out;
  EXPECT_TRUE(format.write(&format == FormatOfName(".npy") ? floats : dict, "", out).ok());
  std::string bytes = out.str();
  if (format.is_text) bytes.pop_back();  // The newline is optional.
  return bytes;
}

// Reads from a block of exactly the right size and copies every element, so that a sanitizer sees
// any overrun. Returns the size of the tensors.
absl::StatusOr<size_t> ReadAll(const Format& format, const std::string& bytes) {
  const std::vector<char> block(bytes.begin(), bytes.end());
  const absl::StatusOr<Contents> contents = Read(format, {block.data(), block.size()}, Everything);
  if (!contents.ok()) return contents.status();
  std::string elements;
  ForEachLeaf(contents->value, [&](const Tensor& tensor) { elements += BytesOf(tensor); });
  return elements.size();
}

class DamagedFile : public ::testing::TestWithParam<const char*> {
 protected:
  const Format& format_ = *FormatOfName(GetParam());
};

TEST_P(DamagedFile, EveryTruncationIsRefused) {
  const std::string bytes = SampleFile(format_);
  ASSERT_TRUE(ReadAll(format_, bytes).ok());
  ASSERT_EQ(&DetectFormat(*BytesAt(bytes), ""), &format_);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(absl::IsInvalidArgument(ReadAll(format_, bytes.substr(0, size)).status())) << size;
  }
}

TEST_P(DamagedFile, MutationsGiveAnErrorOrTensorsThatFitTheFile) {
  const std::string sound = SampleFile(format_);
  const std::string syntax = "0123456789[]{}(),:'\"-e.>";
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string bytes = sound;
    for (int edits = 1 + trial % 3; edits > 0; --edits) {
      const char byte = random() % 2 == 0 ? syntax[random() % syntax.size()] : random();
      bytes.replace(random() % bytes.size(), random() % 8 == 0 ? 0 : 1, 1, byte);
    }
    const absl::StatusOr<size_t> size = ReadAll(format_, bytes);
    refused += size.ok() ? 0 : 1;
    ASSERT_LE(size.value_or(0), 4 * bytes.size()) << trial;
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Formats, DamagedFile,
                         ::testing::Values(".safetensors", ".npz", ".npy", ".json"));

TEST(DamagedFiles, MutationsOfAnyKindGiveAnErrorOrTensorsThatFitTheFiles) {
  const std::string syntax = "0123456789[]{},:\"-./\n";
  std::mt19937 random(1);
  for (const auto& [kind, sound] : SampleFiles(3)) {
    int64_t total = 0;
    for (const auto& [path, bytes] : sound) total += std::ssize(bytes);
    ASSERT_GT(ReadFiles(sound, {"data"}, {.skip_unsupported = true}).value_or(0), 0) << kind;
    int refused = 0;
    for (int trial = 0; trial < 1000; ++trial) {
      FileMap files = sound;
      std::string& bytes = std::next(files.begin(), random() % files.size())->second;
      const char byte = random() % 4 > 0 ? syntax[random() % syntax.size()] : random();
      bytes.replace(random() % bytes.size(), trial % 8 == 0 ? bytes.size() : trial % 2, 1, byte);
      const absl::StatusOr<int64_t> size = ReadFiles(files, {"data"}, {.skip_unsupported = true});
      refused += size.ok() ? 0 : 1;
      ASSERT_LE(size.value_or(0), 4 * total) << kind << " " << trial;
    }
    EXPECT_GT(refused, 0) << kind;
  }
}

}  // namespace
}  // namespace tdreduce::formats
