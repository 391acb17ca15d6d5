#include "engine/formats/binary/stored_array.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "engine/formats/binary/box_reads.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

Shape Reversed(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

// Boxes that cut across the file's order, such as single columns, each cost up to a pass over all
// of it. Once they have cost as much as one more pass, the array is copied into tiles of their
// shape.
class RowMajor final : public TensorReader {
 public:
  RowMajor(std::shared_ptr<Bytes> bytes, const StoredArray& array, std::shared_ptr<Budget> budget)
      : TensorReader(array.dtype, array.shape),
        bytes_(std::move(bytes)),
        budget_(std::move(budget)),
        offset_(array.offset),
        big_endian_(array.big_endian) {}

  absl::Status Read(const Box& box, char* out) override {
    TDREDUCE_RETURN_IF_ERROR(ReadAsStored(box, out));
    if (!big_endian_) return absl::OkStatus();
    VisitDType(dtype(), [&]<class T>(T) {
      const char* const end = out + box.elements() * sizeof(T);
      for (char* at = out; at != end; at += sizeof(T)) std::reverse(at, at + sizeof(T));
    });
    return absl::OkStatus();
  }

 private:
  absl::Status ReadAsStored(const Box& box, char* out) {
    // A copy takes disk space, so it must save much. A box is costly only if its overhead is over
    // kToleratedFactor times its size, and such boxes may waste kToleratedBytes beyond one pass.
    constexpr int64_t kToleratedFactor = 8;
    constexpr int64_t kToleratedBytes = 16 << 20;
    const ArrayInBytes array{*bytes_, offset_, dtype(), shape()};
    const int64_t size = SizeOf(dtype());
    if (overhead_ > ElementsOf(shape()) * size + kToleratedBytes) {
      overhead_ = 0;
      TDREDUCE_RETURN_IF_ERROR(copy_.Fill(array, costly_shape_, *budget_));
    }
    TDREDUCE_ASSIGN_OR_RETURN(const int64_t overhead, copy_.is_filled()
                                                          ? copy_.Read(box, out, *budget_)
                                                          : ReadBox(array, box, out));
    if (overhead <= kToleratedFactor * box.elements() * size) return absl::OkStatus();
    // Tiles take the shape of the largest costly box. Smaller ones are only cut off by an edge.
    if (overhead_ == 0 || box.elements() > ElementsOf(costly_shape_)) costly_shape_ = box.shape;
    overhead_ += overhead;
    return absl::OkStatus();
  }

  const std::shared_ptr<Bytes> bytes_;
  const std::shared_ptr<Budget> budget_;
  const int64_t offset_;
  const bool big_endian_;
  TiledCopy copy_;
  int64_t overhead_ = 0;  // Of the costly boxes since the last copy.
  Shape costly_shape_;    // Of the largest of them.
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

class ColumnMajor final : public TensorReader {
 public:
  ColumnMajor(std::shared_ptr<TensorReader> transposed, std::shared_ptr<Budget> budget)
      : TensorReader(transposed->dtype(), Reversed(transposed->shape())),
        transposed_(std::move(transposed)),
        budget_(std::move(budget)) {}

  absl::Status Read(const Box& box, char* out) override {
    Budget::Loan loan(*budget_);
    TDREDUCE_RETURN_IF_ERROR(loan.Add(box.elements() * SizeOf(dtype())));
    Owners owners;
    TDREDUCE_ASSIGN_OR_RETURN(
        const Tensor columns,
        Gather(*transposed_, {Reversed(box.start), Reversed(box.shape)}, owners));
    VisitDType(dtype(), [&]<class T>(T) {
      Transpose<sizeof(T)>(box.shape, static_cast<const char*>(columns.data), out);
    });
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<TensorReader> transposed_;
  const std::shared_ptr<Budget> budget_;
};

}  // namespace

std::shared_ptr<TensorReader> OpenArray(std::shared_ptr<Bytes> bytes, const StoredArray& array,
                                        const std::shared_ptr<Budget>& budget) {
  if (!array.column_major) return std::make_shared<RowMajor>(std::move(bytes), array, budget);
  StoredArray transposed = array;
  transposed.shape = Reversed(array.shape);
  return std::make_shared<ColumnMajor>(
      std::make_shared<RowMajor>(std::move(bytes), transposed, budget), budget);
}

}  // namespace tdreduce::formats
