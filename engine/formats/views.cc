#include "engine/formats/views.h"

#include <algorithm>

#include "engine/formats/limits.h"
#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

Shape WithDim(Shape shape, size_t dim, int64_t size) {
  shape.insert(shape.begin() + dim, size);
  return shape;
}

Shape WithoutDim(Shape shape, size_t dim) {
  shape.erase(shape.begin() + dim);
  return shape;
}

Shape WithRows(Shape shape, int64_t rows) {
  shape.front() = rows;
  return shape;
}

class Concatenated final : public TensorReader {
 public:
  // `starts` has each piece's first row, and then the total.
  Concatenated(Readers pieces, std::vector<int64_t> starts)
      : TensorReader(pieces.front()->dtype(), WithRows(pieces.front()->shape(), starts.back())),
        pieces_(std::move(pieces)),
        starts_(std::move(starts)) {}

  absl::Status Read(const Box& box, char* out) override {
    Box own = box;
    const int64_t end = box.start[0] + box.shape[0];
    for (int64_t row = box.start[0]; row < end; row += own.shape[0]) {
      const size_t i = std::ranges::upper_bound(starts_, row) - starts_.begin() - 1;
      own.start[0] = row - starts_[i];
      own.shape[0] = std::min(end, starts_[i + 1]) - row;
      TDREDUCE_RETURN_IF_ERROR(pieces_[i]->Read(own, out));
      out += own.elements() * SizeOf(dtype());
    }
    return absl::OkStatus();
  }

 private:
  const Readers pieces_;
  const std::vector<int64_t> starts_;
};

class Stacked final : public TensorReader {
 public:
  Stacked(Readers pieces, size_t dim)
      : TensorReader(pieces.front()->dtype(),
                     WithDim(pieces.front()->shape(), dim, std::ssize(pieces))),
        pieces_(std::move(pieces)),
        dim_(dim) {}

  absl::Status Read(const Box& box, char* out) override {
    const Box own{WithoutDim(box.start, dim_), WithoutDim(box.shape, dim_)};
    for (int64_t i = 0; i < box.shape[dim_]; ++i) {
      TensorReader& piece = *pieces_[box.start[dim_] + i];
      const auto paste = [&](Box part, const Tensor& elements) {
        for (size_t dim = 0; dim < own.start.size(); ++dim) part.start[dim] -= own.start[dim];
        Paste(elements.data, {WithDim(part.start, dim_, i), WithDim(part.shape, dim_, 1)},
              {dtype(), box.shape, out});
        return absl::OkStatus();
      };
      TDREDUCE_RETURN_IF_ERROR(dim_ == 0
                                   ? piece.Read(own, out + i * own.elements() * SizeOf(dtype()))
                                   : ReadInBlocks(piece, own, paste));
    }
    return absl::OkStatus();
  }

 private:
  const Readers pieces_;
  const size_t dim_;
};

}  // namespace

std::shared_ptr<TensorReader> Concatenate(Readers pieces) {
  std::vector<int64_t> starts = {0};
  for (const auto& piece : pieces) starts.push_back(starts.back() + piece->shape()[0]);
  return std::make_shared<Concatenated>(std::move(pieces), std::move(starts));
}

std::shared_ptr<TensorReader> Stack(Readers pieces, size_t dim) {
  return std::make_shared<Stacked>(std::move(pieces), dim);
}

std::shared_ptr<TensorReader> FirstRows(std::shared_ptr<TensorReader> reader, int64_t rows) {
  return std::make_shared<Concatenated>(Readers{std::move(reader)}, std::vector<int64_t>{0, rows});
}

absl::Status ReadInBlocks(TensorReader& reader, const Box& box,
                          absl::FunctionRef<absl::Status(const Box&, const Tensor&)> visit) {
  const int64_t most = kBlockBytes / SizeOf(reader.dtype());
  return ForEachTile(box, ChooseTile(box.shape, most), [&](const Box& part) -> absl::Status {
    Owners owners;
    TDREDUCE_ASSIGN_OR_RETURN(const Tensor block, Gather(reader, part, owners));
    return visit(part, block);
  });
}

}  // namespace tdreduce::formats
