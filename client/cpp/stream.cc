#include <algorithm>
#include <optional>

#include "client/cpp/cutting/budget.h"
#include "client/cpp/cutting/parts.h"
#include "client/cpp/rpcs.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"
#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// Nullopt for a value that is not valid.
std::optional<int64_t> BytesOf(const Value& chunk, const Weighting& weighting) {
  int64_t bytes = 0;
  for (const Value* value : {&chunk, weighting.mask ? &*weighting.mask : nullptr,
                             weighting.weights ? &*weighting.weights : nullptr}) {
    if (value == nullptr) continue;
    if (!ValidateValue(*value).ok()) return std::nullopt;
    ForEachLeaf(*value, [&](const Tensor& leaf) { bytes += leaf.bytes(); });
  }
  return bytes;
}

// Sends a large chunk as several: first all its keys, without rows but with the scalars, and then
// the rows of one leaf after another.
class ChunkCutter {
 public:
  ChunkCutter(const Value& chunk, const Weighting& weighting, const Alignments& alignments,
              ChunkWriter& writer)
      : tree_(chunk), weighting_(weighting), writer_(writer) {
    const auto lazy = [](const std::optional<Value>& value) {
      return value ? std::optional(Lazy(*value)) : std::nullopt;
    };
    parts_ = MakeParts(tree_, Lazy(chunk), lazy(weighting.mask), lazy(weighting.weights),
                       alignments, &can_cut_);
  }

  // Not if the mask or the weights do not fit, which is for the server to judge.
  bool can_cut() const { return can_cut_; }

  absl::Status Write(int64_t bytes) {
    TDREDUCE_RETURN_IF_ERROR(WriteRows(0, 0, 0));
    for (const Part& part : parts_) {
      if (part.shape.empty() || part.shape[0] == 0) continue;
      const int64_t row_bytes = ElementsOf(part.shape) / part.shape[0] * part.bytes_per_element();
      const int64_t rows = row_bytes > 0 ? std::max<int64_t>(bytes / row_bytes, 1) : part.shape[0];
      for (int64_t first = 0; first < part.shape[0]; first += rows) {
        TDREDUCE_RETURN_IF_ERROR(
            WriteRows(part.node, first, std::min(rows, part.shape[0] - first)));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status WriteRows(int32_t top, int64_t first, int64_t rows) {
    const auto owners = std::make_shared<Owners>();
    const auto slice = [&](Operand Part::*role) -> absl::StatusOr<std::optional<Value>> {
      TDREDUCE_ASSIGN_OR_RETURN(std::optional<Value> value, Slice(top, role, first, rows, *owners));
      for (int32_t node = top; node > 0; node = tree_[node].parent) {
        TensorDict dict = EmptyDict(tree_[node].parent, role, rows);
        if (value) dict.entries.push_back({std::string(tree_[node].key), *std::move(value)});
        value = std::move(dict);
      }
      return value;
    };
    TDREDUCE_ASSIGN_OR_RETURN(const std::optional<Value> input, slice(&Part::input));
    Weighting weighting;
    if (weighting_.mask) {
      TDREDUCE_ASSIGN_OR_RETURN(weighting.mask, slice(&Part::mask));
    }
    if (weighting_.weights) {
      TDREDUCE_ASSIGN_OR_RETURN(weighting.weights, slice(&Part::weights));
    }
    return writer_.Write(*input, weighting, owners);
  }

  // Nullopt for a leaf that has nothing in this role.
  absl::StatusOr<std::optional<Value>> Slice(int32_t node, Operand Part::*role, int64_t first,
                                             int64_t rows, Owners& owners) const {
    if (tree_[node].tensor != nullptr) {
      const Part& part = parts_[tree_[node].leaf];
      if ((part.*role).source == nullptr) return std::nullopt;
      Box box = Box::Whole(part.shape);
      if (!part.shape.empty()) std::tie(box.start[0], box.shape[0]) = std::pair(first, rows);
      TDREDUCE_ASSIGN_OR_RETURN(Tensor tensor, (part.*role).Read(box, owners));
      return std::optional<Value>(std::move(tensor));
    }
    TensorDict dict = EmptyDict(node, role, rows);
    for (int32_t child = node + 1; child < tree_[node].end; child = tree_[child].end) {
      TDREDUCE_ASSIGN_OR_RETURN(std::optional<Value> value,
                                Slice(child, role, first, rows, owners));
      if (value) dict.entries.push_back({std::string(tree_[child].key), *std::move(value)});
    }
    return std::optional<Value>(std::move(dict));
  }

  // Masks and weights have no batch size, since their sizes may be 1.
  TensorDict EmptyDict(int32_t node, Operand Part::*role, int64_t rows) const {
    if (role != &Part::input) return {};
    TensorDict dict = tree_.EmptyDictLike(node);
    if (!dict.batch_size.empty()) dict.batch_size[0] = rows;
    return dict;
  }

  InputTree tree_;
  const Weighting& weighting_;
  ChunkWriter& writer_;
  std::vector<Part> parts_;
  bool can_cut_ = false;
};

}  // namespace

struct Stream::State {
  absl::Status Send(const Value& chunk, const Weighting& weighting) {
    const std::optional<int64_t> valid_bytes = BytesOf(chunk, weighting);
    if (!valid_bytes || rpcs.options().validate_only)
      return writer->Write(chunk, weighting, nullptr);
    const int64_t bytes = *valid_bytes;
    // Every chunk is aligned, so that the history is the server's.
    InputTree tree(chunk);
    const absl::StatusOr<Alignments> alignments =
        AlignWeighting(tree, weighting, {reductions, nullptr, &history});
    if (bytes > kAlwaysFitsBytes && !budget) {
      TDREDUCE_ASSIGN_OR_RETURN(const Capabilities capabilities, rpcs.GetCapabilities());
      budget.emplace(capabilities.limits);
    }
    // Cutting takes a message for each leaf, which is slower than one message of many small ones.
    constexpr int64_t kSmallLeafBytes = 256 << 10;
    int64_t if_small = 0;
    ForEachLeaf(chunk, [&](const Tensor&) { if_small += kSmallLeafBytes; });
    if (alignments.ok() && budget && bytes > std::clamp(if_small, budget->chunk, budget->large)) {
      ChunkCutter cutter(chunk, weighting, *alignments, *writer);
      if (cutter.can_cut()) {
        TDREDUCE_RETURN_IF_ERROR(writer->Outline(chunk, weighting));
        return cutter.Write(budget->chunk);
      }
    }
    return writer->Write(chunk, weighting, nullptr);
  }

  Rpcs rpcs;
  std::vector<Reduction> reductions;
  std::unique_ptr<ChunkWriter> writer;  // Null once the stream has ended, with `end`.
  absl::Status end;
  std::optional<Budget> budget;
  LayoutHistory history;
};

Stream::Stream(std::unique_ptr<State> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

absl::Status Stream::Write(const Value& chunk, const Weighting& weighting) {
  if (state_->writer == nullptr) return state_->end;
  state_->end = state_->Send(chunk, weighting);
  if (state_->end.ok()) state_->end = state_->writer->Flush();
  if (!state_->end.ok()) state_->writer.reset();
  return state_->end;
}

absl::StatusOr<Reply> Stream::Finish() {
  if (state_->writer == nullptr) return state_->end;
  absl::StatusOr<Reply> reply = std::exchange(state_->writer, nullptr)->Finish();
  state_->end =
      reply.ok() ? absl::FailedPreconditionError("the stream is finished") : reply.status();
  return reply;
}

absl::StatusOr<Stream> Client::ReduceStream(const std::vector<Reduction>& reductions,
                                            const CallOptions& options) const {
  const Rpcs rpcs(*this, options);
  TDREDUCE_ASSIGN_OR_RETURN(std::unique_ptr<ChunkWriter> writer, rpcs.OpenStream(reductions));
  return Stream(
      std::make_unique<Stream::State>(Stream::State{rpcs, reductions, std::move(writer)}));
}

}  // namespace sdk
}  // namespace tdreduce
