#include "engine/core/groups/numbering.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/plan/plan.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::core {
namespace {

// The rows' segment numbers are kept if they fit both in this and in an eighth of the call's
// memory.
constexpr int64_t kMaxKeptNumberBytes = 256 << 20;
constexpr int64_t kNumbersPerTask = 1 << 14;
// Looking up a key takes about as long as summing this many elements.
constexpr int64_t kWorkPerKey = 16;
// So many parts of the keys are announced ahead of the one being read.
constexpr int64_t kKeyPartsAhead = 4;

// Calls `visit(first, some)` for the numbers of each task, on several threads.
void InTasks(ThreadPool& pool, std::span<int32_t> numbers, int64_t work_per_number,
             absl::FunctionRef<void(int64_t, std::span<int32_t>)> visit) {
  const int64_t count = std::ssize(numbers);
  pool.Run(CeilDiv(count, kNumbersPerTask), count * work_per_number,
           [&](int64_t begin, int64_t end) {
             const int64_t first = begin * kNumbersPerTask;
             visit(first, numbers.subspan(first, std::min(end * kNumbersPerTask, count) - first));
           });
}

}  // namespace

bool Numbering::IsNeededBy(const Request& request) {
  const auto* const reduce = std::get_if<ReduceRequest>(&request);
  return reduce != nullptr && reduce->segments &&
         reduce->segments->index_kind != IndexKind::kSegments;
}

absl::Status Numbering::Apply(Request& request) {
  ForEachTensor(request, [&](const Tensor&) { ++given_number_; });  // The index comes last.
  auto& reduce = std::get<ReduceRequest>(request);
  Segments& segments = *reduce.segments;
  const bool has_keys = segments.index_kind == IndexKind::kKeys;
  const char* const name = has_keys ? "keys" : "offsets";
  given_ = segments.index;
  const absl::StatusOr<int64_t> elements = CheckedElements(given_.shape);
  if (!elements.ok()) return Within(name, elements.status());
  if (segments.num_segments) return Invalid("num_segments does not go with ", name);
  if (*elements > 0 && given_.data == nullptr && source_ == nullptr) {
    return Invalid("the ", name, " decide the shapes of the results, and so need their elements");
  }
  TDREDUCE_RETURN_IF_ERROR(has_keys ? CheckKeys(reduce) : ReadOffsets());
  if (has_keys) rows_ = given_.shape.front();
  segments = {{DType::kInt32, {rows_}}, 1, segments.axis};
  if (rows_ > context_.tiling.tile_elements) TDREDUCE_RETURN_IF_ERROR(CheckShapes(reduce));

  const int64_t bytes = segments.index.bytes();
  const bool fits = bytes <= std::min(kMaxKeptNumberBytes, context_.max_memory_bytes / 8);
  is_lazy_ = !fits && !context_.validate_only;
  int32_t* numbers = nullptr;
  if (fits && !context_.validate_only) {
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const block,
                              context_.host.Allocate(bytes, Lifetime::kPiece));
    numbers = reinterpret_cast<int32_t*>(block);
  }
  if (has_keys) {
    TDREDUCE_RETURN_IF_ERROR(CollectKeys(numbers));
    TDREDUCE_RETURN_IF_ERROR(SortKeys(numbers));
  } else if (numbers != nullptr) {
    ExpandOffsets(0, {numbers, static_cast<size_t>(rows_)});
  }
  segments.index.data = numbers;
  segments.num_segments = has_keys ? keys_->shape.front() : std::ssize(offsets_) - 1;
  context_.input_bytes += given_.bytes() - bytes;  // The call will count the numbers.
  return absl::OkStatus();
}

absl::Status Numbering::CheckKeys(const ReduceRequest& request) const {
  if (request.return_partial) {
    return Invalid("groups by key have no partial result, since each piece would number its keys ",
                   "in its own way; give all pieces the numbers of segments");
  }
  if (std::ranges::count(request.reductions, kKeysResult, &Reduction::name) > 0) {
    return Invalid("a reduction is named ", Quote(kKeysResult), ", as the keys of the groups are");
  }
  const Shape& shape = given_.shape;
  if (shape.empty() || shape.size() > 2 || (shape.size() == 2 && shape[1] == 0)) {
    return Invalid("the keys have the shape ", FormatShape(shape),
                   "; expected a key for each row, or a list of integers for each");
  }
  if (shape.size() == 1 || shape[1] == 1) return absl::OkStatus();
  if (!IsSignedInteger(given_.dtype) && !IsUnsignedInteger(given_.dtype)) {
    return Invalid("keys of the shape ", FormatShape(shape), " must be integers, not ",
                   DTypeName(given_.dtype));
  }
  if (shape[1] <= KeyTable::kMaxBytes / SizeOf(given_.dtype)) return absl::OkStatus();
  return TooLarge("each key has ", shape[1], " elements of ", DTypeName(given_.dtype),
                  "; the limit is ", KeyTable::kMaxBytes, " bytes");
}

// The offsets are checked on a copy, and only that is read afterwards, so a caller who changes them
// cannot undo the check.
absl::Status Numbering::ReadOffsets() {
  const DType dtype = given_.dtype;
  const int64_t count = given_.elements();
  if (given_.shape.size() != 1 || count == 0 ||
      (!IsSignedInteger(dtype) && !IsUnsignedInteger(dtype))) {
    return Invalid("the offsets are ", DTypeName(dtype), " of shape ", FormatShape(given_.shape),
                   "; expected a list of integers that begins with 0");
  }
  if (count - 1 > KeyTable::kMaxKeys) {
    return TooLarge("the offsets name over ", KeyTable::kMaxKeys, " segments");
  }
  const void* elements = given_.data;
  if (elements == nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const block,
                              context_.host.Allocate(given_.bytes(), Lifetime::kPiece));
    const TensorBox whole{given_number_, Box::Whole(given_.shape)};
    TDREDUCE_RETURN_IF_ERROR(source_->Announce({&whole, 1}));
    TDREDUCE_RETURN_IF_ERROR(source_->Read(whole, block));
    elements = block;
  }
  TDREDUCE_ASSIGN_OR_RETURN(
      std::byte* const block,
      context_.host.Allocate(count * SizeOf(DType::kInt64), Lifetime::kPiece));
  auto* const offsets = reinterpret_cast<int64_t*>(block);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t offset = offsets[i] = LoadElement<int64_t>(dtype, elements, i);
    if (offset < rows_ || offset > (i == 0 ? 0 : kMaxElements)) {
      return Invalid("the offset at [", i, "] is ",
                     IsSignedInteger(dtype) ? absl::StrCat(offset)
                                            : absl::StrCat(static_cast<uint64_t>(offset)),
                     "; expected them to rise from 0 to the number of rows");
    }
    rows_ = offset;
  }
  offsets_ = {offsets, static_cast<size_t>(count)};
  return absl::OkStatus();
}

// A request that is wrong whatever its keys are is refused before those are read.
absl::Status Numbering::CheckShapes(const ReduceRequest& request) const {
  int64_t reserved = 0;
  const Reserve reserve = [&](int64_t bytes) -> absl::Status {
    TDREDUCE_RETURN_IF_ERROR(context_.host.Reserve(bytes, Lifetime::kCall));
    reserved += bytes;
    return absl::OkStatus();
  };
  const absl::Status status = PlanSegmentReduce(request.input, *request.segments,
                                                request.reductions, request.weighting, reserve)
                                  .status();
  context_.host.Release(reserved);
  return InOwnTerms(status);
}

absl::Status Numbering::CollectKeys(int32_t* numbers) {
  const int64_t width = given_.shape.size() == 2 ? given_.shape[1] : 1;
  key_bytes_ = width * SizeOf(given_.dtype);
  part_rows_ = std::max<int64_t>(
      std::min(context_.tiling.tile_elements / CeilDiv(key_bytes_, sizeof(uint64_t)), rows_), 1);
  table_.emplace(given_.dtype, width, context_.host);
  if (given_.data == nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(part_,
                              context_.host.Allocate(part_rows_ * key_bytes_, Lifetime::kPiece));
  }
  std::byte* scratch = nullptr;
  if (numbers == nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(
        scratch, context_.host.Allocate(part_rows_ * SizeOf(DType::kInt32), Lifetime::kPiece));
  }
  int64_t announced = given_.data == nullptr ? 0 : rows_;
  return ForEachPart(0, rows_, [&](int64_t first, int64_t rows) -> absl::Status {
    for (; announced < std::min(rows_, first + kKeyPartsAhead * part_rows_);
         announced += part_rows_) {
      const TensorBox box = BoxOfKeys(announced, std::min(part_rows_, rows_ - announced));
      TDREDUCE_RETURN_IF_ERROR(source_->Announce({&box, 1}));
    }
    TDREDUCE_ASSIGN_OR_RETURN(const std::byte* const keys, ReadKeys(first, rows));
    const std::span<int32_t> own(
        numbers != nullptr ? numbers + first : reinterpret_cast<int32_t*>(scratch), rows);
    return FindKeys(keys, own) ? absl::OkStatus() : table_->Insert(keys, own);
  });
}

absl::Status Numbering::SortKeys(int32_t* numbers) {
  Tensor& keys = keys_.emplace(Tensor{given_.dtype, given_.shape});
  keys.shape.front() = table_->size();
  if (!context_.validate_only) {
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const sorted,
                              context_.host.Allocate(keys.bytes(), Lifetime::kCall));
    TDREDUCE_RETURN_IF_ERROR(
        context_.host.BeforeRun(static_cast<double>(table_->size()) * kWorkPerKey * kWorkPerKey));
    ranks_ = table_->Sort(sorted);
    keys.data = sorted;
  }
  if (is_lazy_) return absl::OkStatus();
  if (numbers != nullptr && !std::ranges::is_sorted(ranks_)) {
    RankNumbers({numbers, static_cast<size_t>(rows_)});
  }
  ranks_ = std::vector<int32_t>();
  table_.reset();
  return absl::OkStatus();
}

absl::Status Numbering::ForEachPart(int64_t first, int64_t rows, PartVisitor visit) const {
  for (const int64_t end = first + rows; first < end; first += part_rows_) {
    TDREDUCE_RETURN_IF_ERROR(visit(first, std::min(part_rows_, end - first)));
  }
  return absl::OkStatus();
}

TensorBox Numbering::BoxOfKeys(int64_t first, int64_t rows) const {
  Box box = Box::Whole(given_.shape);
  box.start.front() = first;
  box.shape.front() = rows;
  return {given_number_, std::move(box)};
}

absl::StatusOr<const std::byte*> Numbering::ReadKeys(int64_t first, int64_t rows) {
  TDREDUCE_RETURN_IF_ERROR(context_.cancellation.Check());
  if (part_ != nullptr) TDREDUCE_RETURN_IF_ERROR(source_->Read(BoxOfKeys(first, rows), part_));
  TDREDUCE_RETURN_IF_ERROR(context_.host.BeforeRun(static_cast<double>(rows * kWorkPerKey)));
  return part_ != nullptr ? part_ : static_cast<const std::byte*>(given_.data) + first * key_bytes_;
}

bool Numbering::FindKeys(const std::byte* keys, std::span<int32_t> numbers) const {
  std::atomic<bool> has_all = true;
  InTasks(context_.engine.thread_pool(), numbers, kWorkPerKey,
          [&](int64_t first, std::span<int32_t> some) {
            if (!table_->Find(keys + first * key_bytes_, some)) has_all = false;
          });
  return has_all;
}

void Numbering::RankNumbers(std::span<int32_t> numbers) const {
  InTasks(context_.engine.thread_pool(), numbers, /*work_per_number=*/4,
          [ranks = ranks_.data()](int64_t /*first*/, std::span<int32_t> some) {
            for (int32_t& number : some) number = ranks[number];
          });
}

void Numbering::ExpandOffsets(int64_t first, std::span<int32_t> numbers) const {
  InTasks(context_.engine.thread_pool(), numbers, /*work_per_number=*/1,
          [&](int64_t skipped, std::span<int32_t> some) {
            int64_t row = first + skipped;
            for (auto end = std::ranges::upper_bound(offsets_, row); !some.empty(); ++end) {
              const int64_t count = std::min(*end - row, std::ssize(some));
              std::fill_n(some.begin(), count, static_cast<int32_t>(end - offsets_.begin() - 1));
              some = some.subspan(count);
              row += count;
            }
          });
}

absl::Status Numbering::Announce(std::span<const TensorBox> boxes) {
  std::vector<TensorBox> wanted;
  for (const TensorBox& box : boxes) {
    if (box.tensor != given_number_) {
      wanted.push_back(box);
    } else if (part_ != nullptr) {
      TDREDUCE_RETURN_IF_ERROR(
          ForEachPart(box.box.start.front(), box.box.elements(), [&](int64_t first, int64_t rows) {
            wanted.push_back(BoxOfKeys(first, rows));
            return absl::OkStatus();
          }));
    }
  }
  return wanted.empty() ? absl::OkStatus() : source_->Announce(wanted);
}

absl::Status Numbering::Read(const TensorBox& box, std::byte* elements) {
  if (box.tensor != given_number_) return source_->Read(box, elements);
  const int64_t start = box.box.start.front();
  const std::span<int32_t> numbers(reinterpret_cast<int32_t*>(elements), box.box.elements());
  if (!keys_) {
    ExpandOffsets(start, numbers);
    return absl::OkStatus();
  }
  return ForEachPart(start, std::ssize(numbers), [&](int64_t first, int64_t rows) -> absl::Status {
    TDREDUCE_ASSIGN_OR_RETURN(const std::byte* const keys, ReadKeys(first, rows));
    const std::span<int32_t> own = numbers.subspan(first - start, rows);
    if (!FindKeys(keys, own)) {
      return Invalid("the keys changed during the call: they were read twice, and differed");
    }
    RankNumbers(own);
    return absl::OkStatus();
  });
}

std::optional<int> Numbering::gpu() const {
  return source_ != nullptr ? source_->gpu() : std::nullopt;
}

const DeviceView* Numbering::Resident(int64_t tensor) const {
  return source_ != nullptr && tensor != given_number_ ? source_->Resident(tensor) : nullptr;
}

std::vector<Result> Numbering::WithKeys(std::span<const Result> results) const {
  std::vector<Result> all(results.begin(), results.end());
  all.push_back({kKeysResult, Tensor{keys_->dtype, keys_->shape}});
  return all;
}

absl::Status Numbering::Begin(std::span<const Result> results) {
  return sink_->Begin(WithKeys(results));
}

absl::Status Numbering::BeginOnGpu(std::span<const Result> results,
                                   std::span<std::byte*> addresses) {
  return sink_->BeginOnGpu(WithKeys(results), addresses);
}

absl::Status Numbering::Write(const TensorBox& box, const std::byte* elements) {
  return sink_->Write(box, elements);
}

absl::StatusOr<Outcome> Numbering::Conclude(absl::StatusOr<Outcome> outcome) {
  if (!outcome.ok()) return InOwnTerms(outcome.status());
  if (!keys_) return outcome;
  int64_t tensors = 0;
  for (const Result& result : outcome->results) {
    ForEachLeaf(result.value, [&](const Tensor&) { ++tensors; });
  }
  outcome->results.push_back({kKeysResult, Tensor{keys_->dtype, keys_->shape}});
  outcome->output_bytes += keys_->bytes();
  if (sink_ == nullptr) {
    // The host has yet to see that a reply can hold the keys too.
    TDREDUCE_RETURN_IF_ERROR(context_.host.Admit({outcome->results}));
    outcome->results.back().value = *keys_;
  } else if (keys_->data != nullptr && keys_->elements() > 0) {
    TDREDUCE_RETURN_IF_ERROR(sink_->Write({tensors, Box::Whole(keys_->shape)},
                                          static_cast<const std::byte*>(keys_->data)));
  }
  return outcome;
}

absl::Status Numbering::InOwnTerms(const absl::Status& error) const {
  if (!absl::IsInvalidArgument(error)) return error;
  const std::string own = offsets_.empty() ? absl::StrCat("there are ", rows_, " keys")
                                           : absl::StrCat("the offsets end at ", rows_);
  return Invalid(absl::StrReplaceAll(error.message(),
                                     {{absl::StrCat("the index has ", rows_, " elements"), own}}));
}

}  // namespace tdreduce::core
