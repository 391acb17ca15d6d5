#include "engine/formats/stored_array.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

// A read costs about as much as copying this many bytes.
constexpr int64_t kReadCostBytes = 4 << 10;

Shape Reversed(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

class RowMajor final : public Source {
 public:
  RowMajor(std::shared_ptr<Bytes> bytes, const StoredArray& array)
      : Source(array.dtype, array.shape),
        bytes_(std::move(bytes)),
        offset_(array.offset),
        big_endian_(array.big_endian) {}

  absl::Status Read(const Box& box, char* out) override {
    TDREDUCE_RETURN_IF_ERROR(ReadRuns(BoxRuns(shape(), box), out));
    if (!big_endian_) return absl::OkStatus();
    VisitDType(dtype(), [&]<class T>(T) {
      const char* const end = out + box.elements() * sizeof(T);
      for (char* at = out; at != end; at += sizeof(T)) std::reverse(at, at + sizeof(T));
    });
    return absl::OkStatus();
  }

 private:
  // Never goes back in the file. Runs that lie close together are read at once, with their gaps.
  absl::Status ReadRuns(const BoxRuns& runs, char* out) {
    constexpr int64_t kWindowBytes = 256 << 10;
    const int64_t size = SizeOf(dtype());
    const int64_t length = runs.length() * size;
    const bool close = (runs.stride() - runs.length()) * size <= kReadCostBytes;
    const int64_t reach = close ? kWindowBytes / size : 0;
    std::string window;
    for (int64_t run = 0, end = 0; run < runs.count(); run = end) {
      const int64_t first = runs.Offset(run);
      for (++end; end < runs.count() && runs.Offset(end) - first < reach;) ++end;
      if (end == run + 1) {
        TDREDUCE_RETURN_IF_ERROR(bytes_->Read(offset_ + first * size, length, out + run * length));
        continue;
      }
      window.resize((runs.Offset(end - 1) - first) * size + length);
      TDREDUCE_RETURN_IF_ERROR(
          bytes_->Read(offset_ + first * size, std::ssize(window), window.data()));
      for (int64_t i = run; i < end; ++i) {
        std::memcpy(out + i * length, &window[(runs.Offset(i) - first) * size], length);
      }
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Bytes> bytes_;
  const int64_t offset_;
  const bool big_endian_;
};

// Copies elements from column-major to row-major order. There must be at least one.
template <size_t kSize>
void Transpose(const Shape& shape, const char* from, char* to) {
  Shape strides;  // Of `from`, in bytes.
  int64_t total = kSize;
  for (const int64_t size : shape) {
    strides.push_back(total);
    total *= size;
  }
  Shape index(shape.size(), 0);
  int64_t offset = 0;
  for (const char* const end = to + total; to != end; to += kSize) {
    std::memcpy(to, &from[offset], kSize);
    for (size_t dim = shape.size(); dim-- > 0;) {
      offset += strides[dim];
      if (++index[dim] < shape[dim]) break;
      offset -= strides[dim] * shape[dim];
      index[dim] = 0;
    }
  }
}

// Rows of a wide array lie in crumbs all over its file, so that each piece would cost a pass over
// all of it. Such an array is transposed once, into a temporary file.
class ColumnMajor final : public Source {
 public:
  explicit ColumnMajor(std::shared_ptr<Source> transposed)
      : Source(transposed->dtype(), Reversed(transposed->shape())),
        transposed_(std::move(transposed)) {}

  absl::Status Read(const Box& box, char* out) override {
    if (copy_ == nullptr) {
      const BoxRuns runs(transposed_->shape(), {Reversed(box.start), Reversed(box.shape)});
      if (runs.count() > 1 && runs.length() * SizeOf(dtype()) < kReadCostBytes / 4) {
        crumbs_ += runs.count();
      }
      if (crumbs_ * kReadCostBytes <= ElementsOf(shape()) * SizeOf(dtype()) + (16 << 20)) {
        return ReadDirectly(box, out);
      }
      TDREDUCE_RETURN_IF_ERROR(MakeCopy());
    }
    return copy_->Read(box, out);
  }

 private:
  absl::Status ReadDirectly(const Box& box, char* out) {
    Owners owners;
    TDREDUCE_ASSIGN_OR_RETURN(
        const Tensor columns,
        Gather(*transposed_, {Reversed(box.start), Reversed(box.shape)}, owners));
    VisitDType(dtype(), [&]<class T>(T) {
      Transpose<sizeof(T)>(box.shape, static_cast<const char*>(columns.data), out);
    });
    return absl::OkStatus();
  }

  absl::Status MakeCopy() {
    // Long enough runs at both ends of the shape.
    constexpr int64_t kSide = 1024;
    Shape tile = ChooseTile(shape(), 0, kSide, kSide);
    std::ranges::transform(tile, Reversed(ChooseTile(transposed_->shape(), 0, kSide, kSide)),
                           tile.begin(), std::ranges::max);
    const int64_t size = SizeOf(dtype());
    TDREDUCE_ASSIGN_OR_RETURN(const std::shared_ptr<TemporaryCopy> file,
                              TemporaryCopy::Make(ElementsOf(shape()) * size));
    std::string rows(ElementsOf(tile) * size, '\0');
    TDREDUCE_RETURN_IF_ERROR(ForEachTile(Box::Whole(shape()), tile, [&](const Box& box) {
      absl::Status status = ReadDirectly(box, rows.data());
      const BoxRuns runs(shape(), box);
      const size_t length = runs.length() * size;
      for (int64_t run = 0; status.ok() && run < runs.count(); ++run) {
        status = file->Write(runs.Offset(run) * size, {&rows[run * length], length});
      }
      return status;
    }));
    copy_ = OpenArray(file, {dtype(), shape()});
    return absl::OkStatus();
  }

  const std::shared_ptr<Source> transposed_;
  int64_t crumbs_ = 0;  // Short runs so far. The copy is made once they cost as much as it does.
  std::shared_ptr<Source> copy_;
};

}  // namespace

std::shared_ptr<Source> OpenArray(std::shared_ptr<Bytes> bytes, const StoredArray& array) {
  if (!array.column_major) return std::make_shared<RowMajor>(std::move(bytes), array);
  StoredArray transposed = array;
  transposed.shape = Reversed(array.shape);
  return std::make_shared<ColumnMajor>(std::make_shared<RowMajor>(std::move(bytes), transposed));
}

}  // namespace tdreduce::cli
