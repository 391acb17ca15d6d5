// The readers hold no memory that they have not asked for, and stop when they are told to.
#include <gtest/gtest.h>
#include <malloc.h>

#include "engine/formats/binary/npy.h"
#include "engine/formats/dataset.h"
#include "engine/support/status.h"
#include "tests/formats/samples.h"

namespace tdreduce::formats {
namespace {

constexpr int64_t kSlackBytes = 64 << 10;

int64_t HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// Reads each tensor in tiles of at most `tile` on each dim.
absl::Status OpenAndRead(FileSet& files, const std::vector<std::string>& paths, Joining joining,
                         const Shape& tile, std::vector<char>& out) {
  TDREDUCE_ASSIGN_OR_RETURN(
      const Dataset dataset,
      OpenDataset(files, paths, {.joining = joining, .skip_unsupported = true}));
  if (dataset.value.readers.empty()) return Invalid("nothing was read");
  for (const auto& reader : dataset.value.readers) {
    Shape steps = tile;
    steps.resize(reader->shape().size(), 16);
    TDREDUCE_RETURN_IF_ERROR(ForEachTile(Box::Whole(reader->shape()), steps, [&](const Box& box) {
      return reader->Read(box, out.data());
    }));
  }
  TDREDUCE_RETURN_IF_ERROR(files.budget()->CheckCancelled());
  return files.Verify();
}

// Opens and reads the files, and returns the most by which the heap exceeded what was reserved. It
// looks whenever the readers call back.
int64_t Overdraft(const FileMap& contents, const std::vector<std::string>& paths, Joining joining,
                  const Shape& tile = {}) {
  constexpr int64_t kChecksPerLook = 16;  // A look takes a walk over the heap.
  const auto file_system = std::make_shared<MemoryFiles>(contents);
  std::vector<char> out(1 << 20);
  const int64_t before = HeapBytes();
  int64_t reserved = 0;
  int64_t overdraft = 0;
  int64_t peak = 0;
  int64_t checks = 0;
  const auto look = [&](int64_t change) {
    const int64_t used = HeapBytes() - before;
    peak = std::max(peak, used);
    overdraft = std::max(overdraft, used - reserved - std::min<int64_t>(change, 0));
    reserved += change;
    return absl::OkStatus();
  };
  const auto release = [&](int64_t bytes) { look(-bytes).IgnoreError(); };
  const auto check = [&] { return ++checks % kChecksPerLook == 0 ? look(0) : absl::OkStatus(); };
  FileSet files(file_system, {look, release, check});
  EXPECT_EQ(OpenAndRead(files, paths, joining, tile, out), absl::OkStatus());
  EXPECT_GT(peak, 4 * kSlackBytes) << "too little is used for the test to tell";
  return overdraft;
}

class HeapUse : public ::testing::Test {
 protected:
  void SetUp() override {
    const int64_t before = HeapBytes();
    const FileMap probe = {{"", std::string(1 << 20, ' ')}};
    if (HeapBytes() - before < std::ssize(probe.at(""))) GTEST_SKIP() << "malloc is a sanitizer's";
  }
};

TEST_F(HeapUse, OpeningStaysWithinWhatIsReserved) {
  for (const auto& [kind, files] : SampleFiles(5000)) {
    EXPECT_LT(Overdraft(files, {"data"}, Joining::kAuto), kSlackBytes) << kind;
  }
}

TEST_F(HeapUse, SoDoesJoining) {
  for (const auto& [kind, files] : SampleFiles(3)) {
    const std::vector<std::string> paths(1000, "d*");
    EXPECT_LT(Overdraft(files, paths, Joining::kStack), kSlackBytes) << kind;
  }
}

FileMap ColumnsOfADeflatedArray() {
  const std::vector<float> elements(1024 * 2048);
  const std::string npy = AsNpy({DType::kFloat32, {1024, 2048}, elements.data()})->Text().value();
  return {{"data", Zipped({{"x.npy", npy}}, /*deflates=*/true)}};
}

TEST_F(HeapUse, SoDoesReadingAgainstAFilesOrder) {
  EXPECT_LT(Overdraft(ColumnsOfADeflatedArray(), {"data"}, Joining::kAuto, {1024, 8}), kSlackBytes);
}

TEST(Allowance, LimitsTemporaryCopies) {
  FileSet files(std::make_shared<MemoryFiles>(ColumnsOfADeflatedArray()),
                {.max_temporary_bytes = 1 << 20});
  std::vector<char> out(1 << 20);
  const absl::Status status = OpenAndRead(files, {"data"}, Joining::kAuto, {1024, 8}, out);
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
}

TEST(Allowance, ItsErrorEndsTheWorkWheneverItComes) {
  const absl::Status refusal = absl::AbortedError("the caller's own words");
  std::vector<char> out(1 << 20);
  for (const auto& [kind, contents] : SampleFiles(3)) {
    const auto file_system = std::make_shared<MemoryFiles>(contents);
    for (int64_t last = 1, calls = 1; calls >= last - 1; ++last) {
      calls = 0;
      const auto check = [&] { return ++calls >= last ? refusal : absl::OkStatus(); };
      FileSet files(file_system, {[&](int64_t) { return check(); }, nullptr, check});
      const absl::Status status = OpenAndRead(files, {"d*"}, Joining::kAuto, {}, out);
      ASSERT_EQ(status, calls >= last ? refusal : absl::OkStatus()) << kind << " at " << last;
    }
  }
}

}  // namespace
}  // namespace tdreduce::formats
