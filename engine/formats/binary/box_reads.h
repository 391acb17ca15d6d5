#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/formats/budget.h"
#include "engine/tensor/box.h"

// Reads boxes of arrays that lie in files. Each read returns its overhead: what it cost beyond one
// read of just the box's elements, as the number of bytes that could be copied in that time.
namespace tdreduce::formats {

// An array in row-major order that begins at `offset`.
struct ArrayInBytes {
  Bytes& bytes;
  int64_t offset;
  DType dtype;
  const Shape& shape;
};

// Reads only forwards, which suits deflated bytes. Runs that lie close together are read at once,
// with their gaps.
absl::StatusOr<int64_t> ReadBox(const ArrayInBytes& array, const Box& box, char* out);

// A temporary copy of an array, in which each tile of one shape is contiguous.
class TiledCopy {
 public:
  // Reads the array once, from front to back. A copy that is filled again keeps its place on disk.
  absl::Status Fill(const ArrayInBytes& array, const Shape& tile, Budget& budget);
  bool is_filled() const { return !tile_.empty(); }

  absl::StatusOr<int64_t> Read(const Box& box, char* out, Budget& budget) const;

 private:
  // Calls `visit(tile, part)` for each tile that the box meets, with what they have in common.
  absl::Status ForEachPart(const Box& box,
                           absl::FunctionRef<absl::Status(const Box&, const Box&)> visit) const;
  // Where the tile begins in the copy, in bytes.
  int64_t OffsetOf(const Box& tile) const;

  std::shared_ptr<TemporaryCopy> file_;
  DType dtype_ = DType::kFloat32;
  Shape shape_;
  Shape tile_;
};

}  // namespace tdreduce::formats
