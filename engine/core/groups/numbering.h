#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/core/call.h"
#include "engine/core/context.h"
#include "engine/core/groups/key_table.h"
#include "engine/core/request.h"
#include "engine/core/source.h"

namespace tdreduce::core {

// Turns an index of keys or of offsets into one of segment numbers, which is all that planners and
// backends know. The numbers are kept if they fit. Otherwise they are worked out again whenever the
// call reads them, so that only the segments take memory.
class Numbering final : private Source, private Sink {
 public:
  static bool IsNeededBy(const Request& request);

  // `source` and `sink` are those of the call, and may be null.
  Numbering(Source* source, Sink* sink, Context& context)
      : source_(source), sink_(sink), context_(context) {}

  // Reads the request's index, and puts the numbers in its place.
  absl::Status Apply(Request& request);
  // The source and the sink that the changed request must run with.
  Source* source() { return is_lazy_ ? this : source_; }
  Sink* sink() { return sink_ != nullptr && keys_ ? this : sink_; }
  // Turns the changed request's outcome into that of the given one: it adds the keys as a result,
  // and rewords errors about the index.
  absl::StatusOr<Outcome> Conclude(absl::StatusOr<Outcome> outcome);

 private:
  using PartVisitor = absl::FunctionRef<absl::Status(int64_t first, int64_t rows)>;

  absl::Status CheckKeys(const ReduceRequest& request) const;
  absl::Status ReadOffsets();
  absl::Status CheckShapes(const ReduceRequest& request) const;
  absl::Status InOwnTerms(const absl::Status& error) const;
  // Fills the table, and `numbers` unless it is null.
  absl::Status CollectKeys(int32_t* numbers);
  absl::Status SortKeys(int32_t* numbers);

  // Cuts some rows into the parts in which keys are read.
  absl::Status ForEachPart(int64_t first, int64_t rows, PartVisitor visit) const;
  TensorBox BoxOfKeys(int64_t first, int64_t rows) const;
  absl::StatusOr<const std::byte*> ReadKeys(int64_t first, int64_t rows);
  bool FindKeys(const std::byte* keys, std::span<int32_t> numbers) const;
  void RankNumbers(std::span<int32_t> numbers) const;
  void ExpandOffsets(int64_t first, std::span<int32_t> numbers) const;
  std::vector<Result> WithKeys(std::span<const Result> results) const;

  absl::Status Announce(std::span<const TensorBox> boxes) override;
  absl::Status Read(const TensorBox& box, std::byte* elements) override;
  std::optional<int> gpu() const override;
  const DeviceView* Resident(int64_t tensor) const override;

  absl::Status Begin(std::span<const Result> results) override;
  absl::Status BeginOnGpu(std::span<const Result> results,
                          std::span<std::byte*> addresses) override;
  absl::Status Write(const TensorBox& box, const std::byte* elements) override;

  Source* const source_;
  Sink* const sink_;
  Context& context_;

  Tensor given_;
  int64_t given_number_ = -1;  // Among the request's tensors.
  int64_t rows_ = 0;
  bool is_lazy_ = false;

  std::span<const int64_t> offsets_;

  int64_t key_bytes_ = 0;
  int64_t part_rows_ = 1;
  std::byte* part_ = nullptr;  // Room for a part of keys that are not in memory.
  std::optional<KeyTable> table_;
  std::vector<int32_t> ranks_;  // Each key's segment, indexed by its number in the table.
  std::optional<Tensor> keys_;  // The distinct keys, in ascending order.
};

}  // namespace tdreduce::core
