#include "engine/core/inputs.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "engine/core/tiling/grid.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"

namespace tdreduce::core {
namespace {

// Weights and indices up to this size in all are kept from the survey, and so read only once.
constexpr int64_t kMaxSurveyedBytes = 64 << 20;
constexpr int64_t kLargestElementBytes = 8;

bool IsUnsurveyed(const LazyElements* lazy) {
  return (lazy->is_weights && !lazy->weights) || (lazy->is_index && !lazy->index);
}

int64_t BlockBytes(std::span<LazyElements* const> tensors) {
  int64_t bytes = 0;
  for (const LazyElements* lazy : tensors)
    bytes += RoundUp(lazy->tensor->bytes(), kOutputAlignment);
  return bytes;
}

}  // namespace

void Inputs::Add(Tensor& tensor) {
  const int64_t number = count_++;
  // A shape that is not valid is for the planner to refuse.
  if (CheckedElements(tensor.shape).value_or(0) == 0) return;
  context_.input_bytes = std::min(context_.input_bytes + tensor.bytes(), int64_t{1} << 62);
  if (tensor.data != nullptr || source_ == nullptr) return;
  tensor.lazy = lazy_.emplace_back(&storage_.emplace_back(LazyElements{&tensor, number}));
  if (context_.gpu != nullptr) tensor.lazy->resident = source_->Resident(number);
}

void Inputs::LeaveGpu() {
  for (LazyElements* lazy : lazy_) lazy->resident = nullptr;
}

bool Inputs::needs_survey() const { return std::ranges::any_of(lazy_, IsUnsurveyed); }

bool Inputs::survey_decides_shape() const {
  return std::ranges::any_of(
      lazy_, [](const LazyElements* lazy) { return lazy->decides_shape && !lazy->index; });
}

Inputs::Unsurveyed Inputs::FindUnsurveyed() const {
  std::vector<LazyElements*> tensors = lazy_;
  std::erase_if(tensors, [](const LazyElements* lazy) { return !IsUnsurveyed(lazy); });
  std::ranges::sort(tensors, {}, [](const LazyElements* lazy) {
    return std::tuple(!lazy->is_index, lazy->tensor->bytes(), lazy->number);
  });
  Unsurveyed found;
  int64_t room = std::min(kMaxSurveyedBytes, context_.max_memory_bytes / 8);
  for (LazyElements* lazy : tensors) {
    const bool fits = lazy->tensor->bytes() <= room;
    if (fits) room -= lazy->tensor->bytes();
    (fits ? found.small : found.large).push_back(lazy);
  }
  return found;
}

int64_t Inputs::survey_bytes() const {
  const auto [small, large] = FindUnsurveyed();
  return BlockBytes(small) +
         (large.empty() ? 0 : context_.tiling.tile_elements * kLargestElementBytes);
}

absl::Status Inputs::Survey() {
  const auto [small, large] = FindUnsurveyed();
  TDREDUCE_RETURN_IF_ERROR(Load(small, Lifetime::kPiece));
  return large.empty() ? absl::OkStatus() : Summarize(large);
}

absl::Status Inputs::Load(std::span<LazyElements* const> tensors, Lifetime lifetime) {
  if (tensors.empty()) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(std::byte * block,
                            context_.host.Allocate(BlockBytes(tensors), lifetime));
  std::vector<Part> parts(tensors.size());
  std::ranges::transform(tensors, parts.begin(), WholeOf);
  TDREDUCE_RETURN_IF_ERROR(Announce(parts));
  for (const Part& part : parts) {
    TDREDUCE_RETURN_IF_ERROR(Read(part, block));
    Tensor& tensor = *part.tensor->tensor;
    tensor.data = block;
    tensor.lazy = nullptr;
    block += RoundUp(tensor.bytes(), kOutputAlignment);
  }
  std::erase_if(lazy_, [](const LazyElements* lazy) { return lazy->tensor->lazy == nullptr; });
  return absl::OkStatus();
}

absl::Status Inputs::Summarize(std::span<LazyElements* const> tensors) {
  const int64_t tile_elements = context_.tiling.tile_elements;
  TDREDUCE_ASSIGN_OR_RETURN(
      std::byte* const block,
      context_.host.Allocate(tile_elements * kLargestElementBytes, Lifetime::kPiece));
  // Parts are announced this far ahead of the one being read.
  constexpr size_t kAhead = 4;
  std::deque<Part> announced;
  WeightSummary weights;
  IndexSummary index;
  const auto read_next = [&]() -> absl::Status {
    const Part part = std::move(announced.front());
    announced.pop_front();
    LazyElements& lazy = *part.tensor;
    const Tensor elements{lazy.tensor->dtype, {part.window.elements()}, block};
    TDREDUCE_RETURN_IF_ERROR(Read(part, block));
    TDREDUCE_RETURN_IF_ERROR(context_.host.BeforeRun(static_cast<double>(elements.elements())));
    if (lazy.is_weights) weights.Add(elements, lazy.tensor->shape, part.window.offset());
    if (lazy.is_index) index.Add(elements, part.window.offset());
    if (part.window.offset() + elements.elements() == lazy.tensor->elements()) {
      if (lazy.is_weights) lazy.weights = std::exchange(weights, {});
      if (lazy.is_index) lazy.index = std::exchange(index, {});
    }
    return context_.cancellation.Check();
  };
  for (LazyElements* lazy : tensors) {
    const Grid grid(InferredShape::Preferring(lazy->tensor->shape, lazy->tensor->elements()),
                    tile_elements, 1);
    for (int64_t tile = 0; tile < grid.tiles(); ++tile) {
      TDREDUCE_RETURN_IF_ERROR(Announce({&announced.emplace_back(Part{lazy, grid.Tile(tile)}), 1}));
      if (announced.size() > kAhead) TDREDUCE_RETURN_IF_ERROR(read_next());
    }
  }
  while (!announced.empty()) TDREDUCE_RETURN_IF_ERROR(read_next());
  return absl::OkStatus();
}

absl::Status Inputs::Announce(std::span<const Part> parts) {
  std::vector<TensorBox> boxes;
  for (const auto& [lazy, window] : parts) {
    for (Box& box : window.Boxes(lazy->tensor->shape))
      boxes.push_back({lazy->number, std::move(box)});
  }
  return boxes.empty() ? absl::OkStatus() : source_->Announce(boxes);
}

absl::Status Inputs::Read(const Part& part, std::byte* elements) {
  const LazyElements& lazy = *part.tensor;
  const DType dtype = lazy.tensor->dtype;
  for (std::byte* next = elements; Box & box : part.window.Boxes(lazy.tensor->shape)) {
    const int64_t bytes = box.elements() * SizeOf(dtype);
    TDREDUCE_RETURN_IF_ERROR(source_->Read({lazy.number, std::move(box)}, next));
    next += bytes;
  }
  if (!lazy.index) return absl::OkStatus();
  const IndexBounds surveyed = lazy.index->bounds;
  const IndexBounds now = IndexBounds::Of({dtype, {part.window.elements()}, elements});
  if (now.largest <= surveyed.largest && (now.sorted || !surveyed.sorted)) return absl::OkStatus();
  return Invalid("the index changed during the call: it was read twice, and differed");
}

}  // namespace tdreduce::core
