#include "server/handlers/merge.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/merge.h"
#include "engine/support/status.h"
#include "proto/codec/reductions.h"
#include "proto/codec/walk.h"

namespace tdreduce::server {
namespace {

// Partials are announced up to this far ahead of the one being merged.
constexpr int64_t kMaxBytesAhead = 32 << 20;
constexpr size_t kMaxPartialsAhead = 4096;

absl::Status AddPartial(const v1::Partial& proto, const codec::Payloads& payloads, int64_t number,
                        Computation& computation, core::Merger& merger) {
  const absl::StatusOr<Partial> partial = computation.ReadPartial(proto, payloads);
  if (!partial.ok()) return WithinPartial(number, partial.status());
  TDREDUCE_RETURN_IF_ERROR(merger.Add(*partial));
  if (number == 0) computation.CountOps(partial->reductions);
  computation.CountComputing();
  return absl::OkStatus();
}

absl::StatusOr<core::Outcome> FinishMerge(Computation& computation, core::Merger& merger) {
  absl::StatusOr<core::Outcome> outcome = merger.Finish(computation.sink());
  computation.CountComputing();
  return outcome;
}

// Reads serialized partials from a peer, in order.
class PartialReader {
 public:
  PartialReader(std::span<const int64_t> sizes, Call& call, PeerSource& source)
      : sizes_(sizes), call_(call), source_(source) {}

  // The partial's elements lie in memory held for Lifetime::kPiece.
  absl::Status Read(size_t number, codec::Envelope<v1::Partial>& partial) {
    const int64_t size = sizes_[number];
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const bytes, call_.host.Allocate(size, Lifetime::kPiece));
    TDREDUCE_RETURN_IF_ERROR(AnnounceFrom(number));
    TDREDUCE_RETURN_IF_ERROR(source_.Read(BoxOf(number), bytes));
    bytes_ahead_ -= size;
    const std::string_view slice(reinterpret_cast<const char*>(bytes), size);
    const absl::Status status =
        DecodeRequest(call_, {{&slice, 1}}, partial.message, partial.payloads);
    return status.ok() ? status : WithinPartial(static_cast<int64_t>(number), status);
  }

 private:
  core::TensorBox BoxOf(size_t number) const {
    return {static_cast<int64_t>(number), Box::Whole({sizes_[number]})};
  }

  // Announces more partials only once half of those announced have been read, so that small ones
  // share a `wanted`.
  absl::Status AnnounceFrom(size_t number) {
    if (bytes_ahead_ > kMaxBytesAhead / 2 || announced_ - number > kMaxPartialsAhead / 2) {
      return absl::OkStatus();
    }
    std::vector<core::TensorBox> boxes;
    for (; announced_ < std::min(sizes_.size(), number + kMaxPartialsAhead) &&
           bytes_ahead_ < kMaxBytesAhead;
         ++announced_) {
      boxes.push_back(BoxOf(announced_));
      bytes_ahead_ += sizes_[announced_];
    }
    return source_.Announce(boxes);
  }

  const std::span<const int64_t> sizes_;
  Call& call_;
  PeerSource& source_;
  size_t announced_ = 0;
  int64_t bytes_ahead_ = 0;  // Of those that are announced and not yet read.
};

}  // namespace

absl::Status MergePartials(Call& call, const codec::Envelope<v1::MergePartialsRequest>& request,
                           codec::Envelope<v1::MergePartialsResponse>& response) {
  const v1::MergePartialsRequest& message = request.message;
  Computation computation(call, message.options());
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<Reduction> reductions,
                            codec::ReadReductions(message.reductions()));
  core::Merger merger(message.dim(), std::move(reductions), message.return_partial(),
                      computation.context());
  for (int i = 0; i < message.partials_size(); ++i) {
    TDREDUCE_RETURN_IF_ERROR(
        AddPartial(message.partials(i), request.payloads, i, computation, merger));
  }
  TDREDUCE_ASSIGN_OR_RETURN(const core::Outcome outcome, FinishMerge(computation, merger));
  return computation.Answer(outcome, response.message, response.payloads);
}

absl::StatusOr<core::Outcome> RunMerge(const v1::MergeOutline& outline, Call& call,
                                       Computation& computation) {
  const v1::MergePartialsRequest& request = outline.request();
  if (request.partials_size() > 0) {
    return Invalid("merge.request has partials; expected only their sizes, in partial_sizes");
  }
  const std::span<const int64_t> sizes(outline.partial_sizes().data(),
                                       outline.partial_sizes_size());
  int64_t total_bytes = 0;
  int64_t largest_bytes = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] < 1 || sizes[i] > codec::kMaxWireBytes) {
      return WithinPartial(
          static_cast<int64_t>(i),
          Invalid("its size is ", sizes[i], "; expected 1 to ", codec::kMaxWireBytes));
    }
    total_bytes += sizes[i];
    largest_bytes = std::max(largest_bytes, sizes[i]);
  }
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<Reduction> reductions,
                            codec::ReadReductions(request.reductions()));
  core::Merger merger(request.dim(), std::move(reductions), request.return_partial(),
                      computation.context());

  call.host.KeepPiece();  // The outline outlasts the partials.
  PeerSource& source = *computation.peer_source();
  source.Begin(std::vector<DType>(sizes.size(), DType::kUInt8), total_bytes);
  // A partial is held as it came and decoded, beside states of about its size.
  TDREDUCE_RETURN_IF_ERROR(computation.context().host.Admit(
      {{}, 3 * CallHost::BlockCost(largest_bytes), static_cast<double>(total_bytes)}));
  PartialReader reader(sizes, call, source);
  for (size_t i = 0; i < sizes.size(); ++i) {
    {
      codec::Envelope<v1::Partial> partial;
      TDREDUCE_RETURN_IF_ERROR(reader.Read(i, partial));
      TDREDUCE_RETURN_IF_ERROR(AddPartial(partial.message, partial.payloads,
                                          static_cast<int64_t>(i), computation, merger));
    }
    call.host.EndPiece();
  }
  return FinishMerge(computation, merger);
}

}  // namespace tdreduce::server
