#include "client/python/native/results.h"

#include <nanobind/ndarray.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "client/python/native/fields.h"
#include "engine/support/arithmetic.h"
#include "engine/support/lent_threads.h"
#include "engine/support/memory_limit.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::python {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;
constexpr int64_t kLargeBytes = 4 * kHugePageBytes;
// Smaller results are not worth reading the cgroup's limit for.
constexpr int64_t kMaxUncheckedBytes = 64 << 20;
constexpr int64_t kMinPastedBytes = 256 << 10;  // For one thread.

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
absl::Status CheckCanHold(int64_t bytes) {
  if (bytes <= kMaxUncheckedBytes || bytes < UsableMemoryBytes()) return absl::OkStatus();
  return TooLarge("results of ", bytes, " bytes are more than this process can hold");
}

// A tuple that will be in no cycle, and that the garbage collector therefore need not know. Those
// of 100,000 leaves would otherwise cost it as much time as the rest of their call takes.
template <class... Items>
nb::tuple UntrackedTuple(Items&&... items) {
  nb::tuple tuple = nb::make_tuple(std::forward<Items>(items)...);
  PyObject_GC_UnTrack(tuple.ptr());
  return tuple;
}

}  // namespace

nb::object ValueToPython(const Value& value,
                         absl::FunctionRef<nb::object(const Tensor&)> elements_of) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    return UntrackedTuple(DTypeName(tensor->dtype), ToPython(tensor->shape), elements_of(*tensor));
  }
  const auto& dict = std::get<TensorDict>(value);
  nb::list entries;
  for (const auto& [key, entry] : dict.entries) {
    entries.append(UntrackedTuple(ToPython(key), ValueToPython(entry, elements_of)));
  }
  return nb::make_tuple(ToPython(dict.batch_size), ToPython(dict.dim_names), entries);
}

absl::StatusOr<Block> Block::For(const Tensor& tensor) {
  // Huge pages spare most of the page faults, which cost more than a softmax does.
  const bool is_large = tensor.bytes() >= kLargeBytes;
  const int64_t alignment = is_large ? kHugePageBytes : 64;
  const int64_t bytes = RoundUp(std::max<int64_t>(tensor.bytes(), 1), alignment);
  Block block;
  block.memory_.reset(std::aligned_alloc(alignment, bytes));
  if (block.data() == nullptr) {
    return TooLarge("a result of shape ", FormatShape(tensor.shape), " and dtype ",
                    DTypeName(tensor.dtype), " is more than this process can hold");
  }
  if (is_large) madvise(block.data(), bytes, MADV_HUGEPAGE);
  block.size_ = bytes;
  return block;
}

void Block::TouchUpTo(int64_t end, ThreadPool& threads) {
  if (end <= touched_) return;
  const int64_t first = touched_;
  touched_ = std::min(size_, RoundUp(end, threads.threads() * kHugePageBytes));
  threads.Run((touched_ - first) / kHugePageBytes, touched_ - first,
              [&](int64_t page, int64_t last) {
                for (; page < last; ++page)
                  static_cast<char*>(data())[first + page * kHugePageBytes] = 0;
              });
}

nb::object Block::ToBuffer(int64_t bytes) && {
  const nb::capsule owner(data(), [](void* memory) noexcept { std::free(memory); });
  return BufferOf(memory_.release(), bytes, owner);
}

absl::Status ResultSink::Begin(std::span<const Result> results) {
  tensors_.clear();
  blocks_.clear();
  if (!on_gpu_.empty()) TDREDUCE_RETURN_IF_ERROR(RunWithGil([&] { on_gpu_.clear(); }));
  const auto add = [&](const Tensor& tensor) { tensors_.push_back(tensor); };
  if (std::ranges::equal(out_, results, CanTake, {}, &Result::value)) {
    for (const Value& value : out_) ForEachLeaf(value, add);
    return absl::OkStatus();
  }
  for (const Result& result : results) ForEachLeaf(result.value, add);
  return AllocateOnHost();
}

absl::Status ResultSink::BeginOnGpu(std::span<const Result> results,
                                    std::span<std::byte*> addresses) {
  if (!allocate_.is_valid()) return Begin(results);
  for (const Result& result : results) {
    ForEachLeaf(result.value, [&](const Tensor& tensor) { tensors_.push_back(tensor); });
  }
  TDREDUCE_RETURN_IF_ERROR(RunWithGil([&] { AllocateOnGpu(addresses); }));
  return AllocateOnHost();
}

void ResultSink::AllocateOnGpu(std::span<std::byte*> addresses) {
  nb::list specs;
  for (const Tensor& tensor : std::span(tensors_).first(addresses.size())) {
    specs.append(nb::make_tuple(DTypeName(tensor.dtype), ToPython(tensor.shape)));
  }
  const nb::object allocated = CallPython(allocate_, nb::make_tuple(specs));
  on_gpu_.resize(tensors_.size());
  for (size_t number = 0; number < addresses.size(); ++number) {
    const nb::object pair = allocated[number];
    if (pair.is_none()) continue;
    std::unique_ptr<GpuArray> array = GpuArray::Import(pair[0], tensors_[number]);
    if (array == nullptr || !array->view.is_dense()) continue;
    addresses[number] = array->view.data;
    on_gpu_[number] = {pair[1], std::move(array)};
  }
}

absl::Status ResultSink::AllocateOnHost() {
  int64_t bytes = 0;
  blocks_.resize(tensors_.size());
  for (size_t number = 0; number < tensors_.size(); ++number) {
    if (!on_gpu_.empty() && on_gpu_[number].array != nullptr) continue;
    TDREDUCE_ASSIGN_OR_RETURN(blocks_[number], Block::For(tensors_[number]));
    tensors_[number].data = blocks_[number].data();
    bytes += tensors_[number].bytes();
  }
  return CheckCanHold(bytes);
}

absl::Status ResultSink::Write(const core::TensorBox& box, const std::byte* elements) {
  const Tensor& whole = tensors_[box.tensor];
  const Shape& shape = box.box.shape;
  const int64_t bytes = box.box.elements() * SizeOf(whole.dtype);
  ThreadPool& threads = LentThreads::Get();
  if (!blocks_.empty() && whole.bytes() >= kLargeBytes) {
    const BoxRuns runs(whole.shape, box.box);
    const int64_t end = runs.Offset(runs.count() - 1) + runs.length();
    blocks_[box.tensor].TouchUpTo(end * SizeOf(whole.dtype), threads);
  }
  if (bytes < 2 * kMinPastedBytes) {
    Paste(elements, box.box, whole);
    return absl::OkStatus();
  }
  // Threads take parts of the outermost dim that has any.
  const size_t dim =
      std::ranges::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin();
  const int64_t parts = std::min(shape[dim], bytes / kMinPastedBytes);
  threads.Run(parts, bytes, [&](int64_t begin, int64_t end) {
    const int64_t first = shape[dim] * begin / parts;
    Box part = box.box;
    part.start[dim] += first;
    part.shape[dim] = shape[dim] * end / parts - first;
    Paste(elements + first * (bytes / shape[dim]), part, whole);
  });
  return absl::OkStatus();
}

nb::dict ResultSink::Take(std::span<const Result> results) {
  const auto take_next = [&](const Tensor& tensor) -> nb::object {
    if (tensors_.empty()) return nb::none();  // The call was only validated.
    const size_t number = taken_++;
    if (!on_gpu_.empty() && on_gpu_[number].array != nullptr) return on_gpu_[number].result;
    if (!blocks_.empty()) return std::move(blocks_[number]).ToBuffer(tensor.bytes());
    return BufferOf(const_cast<void*>(tensors_[number].data), tensor.bytes(), owner_);
  };
  nb::dict by_name;
  for (const auto& [name, value] : results)
    by_name[ToPython(name)] = ValueToPython(value, take_next);
  return by_name;
}

}  // namespace tdreduce::python
