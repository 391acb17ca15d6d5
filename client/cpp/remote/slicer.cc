#include "client/cpp/remote/slicer.h"

#include <cstring>

#include "client/cpp/block_memory.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "proto/codec/encode.h"

namespace tdreduce {
inline namespace sdk {
namespace {

bool IsSentInPlace(const Tensor& tensor, const BoxRuns& runs) {
  return tensor.data != nullptr &&
         runs.length() * SizeOf(tensor.dtype) >= codec::kMinReferencedBytes;
}

void AppendPiece(const void* begin, int64_t bytes, std::vector<std::string_view>& pieces) {
  if (!pieces.empty() && pieces.back().data() + pieces.back().size() == begin) {
    pieces.back() = {pieces.back().data(), pieces.back().size() + bytes};
  } else {
    pieces.emplace_back(static_cast<const char*>(begin), bytes);
  }
}

}  // namespace

absl::StatusOr<BoxElements> Slicer::Slice(std::span<const core::TensorBox> boxes) const {
  std::vector<core::TensorBox> from_source;
  int64_t copied = 0;
  for (const core::TensorBox& place : boxes) {
    const Tensor& tensor = tensors_[place.tensor];
    if (IsSentInPlace(tensor, BoxRuns(tensor.shape, place.box))) continue;
    if (tensor.data == nullptr) from_source.push_back(place);
    const int64_t size = SizeOf(tensor.dtype);
    copied = RoundUp(copied, size) + place.box.elements() * size;
  }
  if (!from_source.empty()) {
    // Only with `validate_only` can a tensor without elements get this far.
    if (source_ == nullptr) {
      return Invalid("an index has a shape but no elements, and they decide the number of ",
                     "segments; give them, or num_segments");
    }
    TDREDUCE_RETURN_IF_ERROR(source_->Announce(from_source));
  }

  const auto memory = std::make_shared<BlockMemory>();
  TDREDUCE_ASSIGN_OR_RETURN(std::byte* const copies, (*memory)(copied));
  BoxElements elements{.copies = memory};
  copied = 0;
  for (const core::TensorBox& place : boxes) {
    const Tensor& tensor = tensors_[place.tensor];
    const auto* const from = static_cast<const std::byte*>(tensor.data);
    const BoxRuns runs(tensor.shape, place.box);
    const int64_t size = SizeOf(tensor.dtype);
    const int64_t run_bytes = runs.length() * size;
    if (IsSentInPlace(tensor, runs)) {
      for (int64_t run = 0; run < runs.count(); ++run) {
        AppendPiece(from + runs.Offset(run) * size, run_bytes, elements.pieces);
      }
      continue;
    }
    std::byte* const to = copies + RoundUp(copied, size);
    copied = RoundUp(copied, size) + runs.count() * run_bytes;
    AppendPiece(to, runs.count() * run_bytes, elements.pieces);
    if (from == nullptr) {
      TDREDUCE_RETURN_IF_ERROR(source_->Read(place, to));
      continue;
    }
    for (int64_t run = 0; run < runs.count(); ++run) {
      std::memcpy(to + run * run_bytes, from + runs.Offset(run) * size, run_bytes);
    }
  }
  return elements;
}

}  // namespace sdk
}  // namespace tdreduce
