#include "client/python/native/results.h"

#include <nanobind/ndarray.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "client/python/native/fields.h"
#include "engine/support/arithmetic.h"
#include "engine/support/memory_limit.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::python {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;
// Smaller results are not worth reading the cgroup's limit for.
constexpr int64_t kMaxUncheckedBytes = 64 << 20;

nb::object BufferOf(void* data, int64_t bytes, nb::handle owner) {
  return nb::ndarray<nb::array_api, uint8_t>(data, {static_cast<size_t>(bytes)}, owner).cast();
}

bool CanTake(const Value& out, const Value& result) {
  if (out.index() != result.index()) return false;
  if (const auto* tensor = std::get_if<Tensor>(&result)) {
    const auto& own = std::get<Tensor>(out);
    return own.data != nullptr && own.dtype == tensor->dtype && own.shape == tensor->shape;
  }
  return std::ranges::equal(std::get<TensorDict>(out).entries, std::get<TensorDict>(result).entries,
                            [](const Entry& own, const Entry& entry) {
                              return own.key == entry.key && CanTake(own.value, entry.value);
                            });
}

// The system promises more memory than it has, and kills a process that uses it.
absl::Status CheckCanHold(std::span<const Tensor> tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.bytes();
  if (bytes <= kMaxUncheckedBytes || bytes < UsableMemoryBytes()) return absl::OkStatus();
  return TooLarge("results of ", bytes, " bytes are more than this process can hold");
}

}  // namespace

nb::object ValueToPython(const Value& value,
                         absl::FunctionRef<nb::object(const Tensor&)> elements_of) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    return nb::make_tuple(DTypeName(tensor->dtype), ToPython(tensor->shape), elements_of(*tensor));
  }
  const auto& dict = std::get<TensorDict>(value);
  nb::list entries;
  for (const auto& [key, entry] : dict.entries) {
    entries.append(nb::make_tuple(ToPython(key), ValueToPython(entry, elements_of)));
  }
  return nb::make_tuple(ToPython(dict.batch_size), ToPython(dict.dim_names), entries);
}

absl::StatusOr<Block> Block::For(const Tensor& tensor) {
  // Huge pages spare most of the page faults, which cost more than a softmax does.
  const bool is_large = tensor.bytes() >= 4 * kHugePageBytes;
  const int64_t alignment = is_large ? kHugePageBytes : 64;
  const int64_t bytes = RoundUp(std::max<int64_t>(tensor.bytes(), 1), alignment);
  Block block;
  block.memory_.reset(std::aligned_alloc(alignment, bytes));
  if (block.data() == nullptr) {
    return TooLarge("a result of shape ", FormatShape(tensor.shape), " and dtype ",
                    DTypeName(tensor.dtype), " is more than this process can hold");
  }
  if (is_large) madvise(block.data(), bytes, MADV_HUGEPAGE);
  return block;
}

nb::object Block::ToBuffer(int64_t bytes) && {
  const nb::capsule owner(data(), [](void* memory) noexcept { std::free(memory); });
  return BufferOf(memory_.release(), bytes, owner);
}

absl::Status ResultSink::Begin(std::span<const Result> results) {
  const auto add = [&](const Tensor& tensor) { tensors_.push_back(tensor); };
  if (std::ranges::equal(out_, results, CanTake, {}, &Result::value)) {
    for (const Value& value : out_) ForEachLeaf(value, add);
    return absl::OkStatus();
  }
  for (const Result& result : results) ForEachLeaf(result.value, add);
  for (Tensor& tensor : tensors_) {
    TDREDUCE_ASSIGN_OR_RETURN(blocks_.emplace_back(), Block::For(tensor));
    tensor.data = blocks_.back().data();
  }
  return CheckCanHold(tensors_);
}

absl::Status ResultSink::Write(const core::TensorBox& box, const std::byte* elements) {
  Paste(elements, box.box, tensors_[box.tensor]);
  return absl::OkStatus();
}

nb::dict ResultSink::Take(std::span<const Result> results) {
  const auto take_next = [&](const Tensor& tensor) -> nb::object {
    if (tensors_.empty()) return nb::none();  // The call was only validated.
    const size_t number = taken_++;
    if (!blocks_.empty()) return std::move(blocks_[number]).ToBuffer(tensor.bytes());
    return BufferOf(const_cast<void*>(tensors_[number].data), tensor.bytes(), owner_);
  };
  nb::dict by_name;
  for (const auto& [name, value] : results)
    by_name[ToPython(name)] = ValueToPython(value, take_next);
  return by_name;
}

}  // namespace tdreduce::python
