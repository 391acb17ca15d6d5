#pragma once

#include <span>
#include <vector>

#include "client/cpp/rpcs.h"

namespace tdreduce {
inline namespace sdk {

// Merges any number of partials in order. Whenever they fill a message, they become one.
class Merger {
 public:
  Merger(const Rpcs& rpcs, int64_t dim, int64_t message_bytes)
      : rpcs_(rpcs), dim_(dim), message_bytes_(message_bytes) {}

  absl::Status Add(PartialResult partial);
  absl::StatusOr<Reply> Finish() const { return Send(rpcs_); }

 private:
  absl::StatusOr<Reply> Send(const Rpcs& rpcs) const;

  const Rpcs& rpcs_;
  const int64_t dim_;
  const int64_t message_bytes_;
  std::vector<PartialResult> waiting_;
  int64_t waiting_bytes_ = 0;
  int64_t added_ = 0;
};

absl::StatusOr<Reply> Merge(const Rpcs& rpcs, std::span<const PartialResult> partials, int64_t dim);

}  // namespace sdk
}  // namespace tdreduce
