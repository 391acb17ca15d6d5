#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "tdreduce/partial.h"

namespace tdreduce {

// Merges the partials of pieces that follow each other along one dim, in time that is linear in
// their size and in memory that does not depend on their number. After an error it must not be used
// again.
class PartialMerger {
 public:
  // `reductions`, if given, repeats the partials' own to add fill values. The host must outlive the
  // merger.
  PartialMerger(int64_t dim, std::vector<Reduction> reductions, AccumulatorHost& host)
      : dim_(dim), reductions_(std::move(reductions)), host_(host) {}

  // The partial is of the current version, and is not trusted in any other way. Nothing refers to
  // it afterwards, and the host may free what it lent for the piece.
  absl::Status Add(const Partial& partial);

  // The accumulator belongs to the merger.
  absl::StatusOr<Accumulator*> Finish();

 private:
  absl::Status Begin(const Partial& first);
  absl::Status Merge(const Partial& partial);

  int64_t dim_;
  std::vector<Reduction> reductions_;  // Until the first partial.
  AccumulatorHost& host_;
  std::optional<Accumulator> accumulator_;
  int64_t count_ = 0;
};

// The error, said of the partial with this number.
absl::Status WithinPartial(int64_t number, const absl::Status& error);

}  // namespace tdreduce
