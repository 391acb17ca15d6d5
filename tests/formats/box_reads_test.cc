// Boxes in the orders in which the core asks for them: their elements, and what reading them costs.
#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <random>

#include "engine/formats/binary/npy.h"
#include "engine/formats/formats.h"
#include "tests/formats/read_bytes.h"
#include "tests/formats/samples.h"

namespace tdreduce::formats {
namespace {

class CountedBytes final : public Bytes {
 public:
  explicit CountedBytes(std::string bytes) : Bytes(std::ssize(bytes)), bytes_(std::move(bytes)) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    ++reads;
    read_bytes += bytes_.copy(out, count, offset);
    return absl::OkStatus();
  }

  int64_t reads = 0;
  int64_t read_bytes = 0;

 private:
  const std::string bytes_;
};

enum class Storage : uint8_t { kPlain, kFortran, kStored, kDeflated, kDeflatedFortran };

// A file of int32 in which each element is its own offset.
std::string CountingFile(Shape shape, Storage storage) {
  const bool is_fortran = storage == Storage::kFortran || storage == Storage::kDeflatedFortran;
  std::vector<int32_t> elements(ElementsOf(shape));
  std::iota(elements.begin(), elements.end(), 0);
  std::string npy = AsNpy({DType::kInt32, std::move(shape), elements.data()})->Text().value();
  if (is_fortran) npy.replace(npy.find("False"), 5, "True ");
  if (storage == Storage::kPlain || storage == Storage::kFortran) return npy;
  return Zipped({{"x.npy", npy}}, /*deflates=*/storage != Storage::kStored);
}

class BoxReads : public ::testing::TestWithParam<Storage> {
 protected:
  void OpenFile(const Shape& shape) {
    file_ = std::make_shared<CountedBytes>(CountingFile(shape, GetParam()));
    reader_ = OpenBytes(DetectFormat(*file_, ""), file_, Everything).value().readers.front();
  }

  // Checks the box's first and last elements, and some others.
  absl::Status Check(const Box& box) {
    constexpr int64_t kSamples = 40;
    const Shape& shape = reader_->shape();
    elements_.resize(box.elements());
    TDREDUCE_RETURN_IF_ERROR(reader_->Read(box, reinterpret_cast<char*>(elements_.data())));
    for (int64_t sample = -2; sample < kSamples; ++sample) {
      const int64_t i = sample < 0 ? (sample + 2) * (box.elements() - 1) : Below(box.elements());
      Shape at = box.start;
      for (int64_t dim = std::ssize(at) - 1, rest = i; dim >= 0; rest /= box.shape[dim--]) {
        at[dim] += rest % box.shape[dim];
      }
      const bool is_fortran =
          GetParam() == Storage::kFortran || GetParam() == Storage::kDeflatedFortran;
      int64_t offset = 0;
      for (size_t step = 0; step < at.size(); ++step) {
        const size_t dim = is_fortran ? at.size() - 1 - step : step;
        offset = offset * shape[dim] + at[dim];
      }
      if (elements_[i] != offset) return Invalid("element ", offset, " is ", elements_[i]);
    }
    return absl::OkStatus();
  }

  // Reads all of the array in tiles, one band of them after another.
  absl::Status CheckPass(const Shape& band, const Shape& tile) {
    return ForEachTile(Box::Whole(reader_->shape()), band, [&](const Box& whole_band) {
      return ForEachTile(whole_band, tile, [&](const Box& box) { return Check(box); });
    });
  }

  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  std::shared_ptr<CountedBytes> file_;
  std::shared_ptr<TensorReader> reader_;

 private:
  std::vector<int32_t> elements_;
  std::mt19937 random_{1};
};

// The array is larger than a slab of the tiled copy, and its sizes are no multiples of a tile's.
TEST_P(BoxReads, NoOrderOfBoxesCostsManyPassesOrAReadForEachElement) {
  const Shape shape = {2053, 2111};
  OpenFile(shape);
  // Single columns or rows would take 2,000 passes or 4 million reads if each were read by itself.
  for (const auto& [band, tile] : std::vector<std::pair<Shape, Shape>>{{{2053, 2}, {2053, 2}},
                                                                       {{2053, 512}, {16, 512}},
                                                                       {shape, {3, 2111}},
                                                                       {{2053, 5}, {2053, 5}}}) {
    SCOPED_TRACE(absl::StrCat("tiles of ", tile[0], " by ", tile[1]));
    file_->reads = file_->read_bytes = 0;
    ASSERT_EQ(CheckPass(band, tile), absl::OkStatus());
    EXPECT_LT(file_->read_bytes, 5 * file_->size());
    EXPECT_LT(file_->reads, ElementsOf(shape) / 200);
  }
}

TEST_P(BoxReads, AnyBoxIsRightBeforeAndAfterTheArrayIsTiled) {
  const Shape shape = {13, 301, 1, 67};
  OpenFile(shape);
  const auto check_random_boxes = [&] {
    for (int trial = 0; trial < 40; ++trial) {
      Box box = Box::Whole(shape);
      for (size_t dim = 0; dim < shape.size(); ++dim) {
        if (Below(3) == 0) continue;
        box.start[dim] = Below(shape[dim]);
        box.shape[dim] = 1 + Below(shape[dim] - box.start[dim]);
      }
      ASSERT_EQ(Check(box), absl::OkStatus());
    }
  };
  check_random_boxes();
  for (const Shape& tile : {Shape{5, 200, 1, 2}, Shape{1, 70, 1, 30}}) {
    for (int pass = 0; pass < 3; ++pass) ASSERT_EQ(CheckPass(shape, tile), absl::OkStatus());
    check_random_boxes();
  }
  file_->reads = 0;
  check_random_boxes();
  EXPECT_LT(file_->reads, 400) << "the boxes should have come from the copy";
}

INSTANTIATE_TEST_SUITE_P(Storages, BoxReads,
                         ::testing::Values(Storage::kPlain, Storage::kFortran, Storage::kStored,
                                           Storage::kDeflated, Storage::kDeflatedFortran));

}  // namespace
}  // namespace tdreduce::formats
