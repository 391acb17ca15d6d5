#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/remote/deadline.h"
#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {

// A ReduceStream call whose header is sent.
class ChunkWriter {
 public:
  virtual ~ChunkWriter() = default;

  // Sends one message. Its elements are read until Flush or destruction, and `owner` is kept as
  // long as they are needed.
  virtual absl::Status Write(const Value& input, const Weighting& weighting,
                             std::shared_ptr<const void> owner) = 0;
  // Announces a chunk of the caller's, of which the Writes until the next Flush are the pieces.
  virtual absl::Status Outline(const Value& input, const Weighting& weighting) = 0;
  virtual absl::Status Flush() = 0;
  virtual absl::StatusOr<Reply> Finish() = 0;
};

// The RPCs that make up one call of the SDK. Each is sent as it is, however large, and has its own
// retries. They share the options and one deadline, which runs from construction.
class Rpcs {
 public:
  Rpcs(const Client& client, const CallOptions& options);

  // Copies with that option set.
  Rpcs ValidatingOnly() const;
  Rpcs ReturningPartials() const;

  absl::StatusOr<Reply> Reduce(const Value& input, const std::vector<Reduction>& reductions,
                               const Weighting& weighting) const;
  absl::StatusOr<Reply> SegmentReduce(const Value& input, const Segments& segments,
                                      const std::vector<Reduction>& reductions,
                                      const Weighting& weighting) const;
  absl::StatusOr<Reply> ScatterReduce(const Value& input, const Value& src,
                                      const Scatter& scatter) const;
  absl::StatusOr<Reply> MergePartials(std::span<const PartialResult> partials, int64_t dim) const;
  absl::StatusOr<Reply> Evaluate(const Graph& graph) const;
  absl::StatusOr<Capabilities> GetCapabilities() const;

  // Retries only until the header is sent.
  absl::StatusOr<std::unique_ptr<ChunkWriter>> OpenStream(
      const std::vector<Reduction>& reductions) const;
  // `feed` writes all chunks, and does so again for each retry.
  absl::StatusOr<Reply> ReduceStream(const std::vector<Reduction>& reductions,
                                     absl::FunctionRef<absl::Status(ChunkWriter&)> feed) const;

  // For long work between two RPCs.
  absl::Status CheckDeadline() const;

  const Transport& transport() const { return *transport_; }
  const CallOptions& options() const { return options_; }
  const Deadline& deadline() const { return deadline_; }

 private:
  std::shared_ptr<const Transport> transport_;
  CallOptions options_;
  Deadline deadline_;
};

// An upper bound on what the partial takes in a message.
int64_t WireBytes(const PartialResult& partial);

}  // namespace sdk
}  // namespace tdreduce
