#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "client/cpp/cutting/budget.h"
#include "client/cpp/cutting/jobs.h"
#include "client/cpp/rpcs.h"

namespace tdreduce {
inline namespace sdk {

// Is told how many bytes of the input are sent, and how many there are. A retry takes some back.
using Progress = std::function<void(int64_t sent, int64_t total)>;

// The input of one request or chunk, in the form that JobGroup describes.
class Message {
 public:
  // Reads a box of the `i`-th part of the message's `j`-th job. The size of `row_dim`, if there is
  // one, moves to the dim in front; the box's sizes before it must be 1.
  absl::Status Add(size_t j, size_t i, const Part& part, const Box& box,
                   std::optional<size_t> row_dim = std::nullopt);

  const Value& input() const { return input_; }
  const Weighting& weighting() const { return weighting_; }
  const std::shared_ptr<Owners>& owners() const { return owners_; }
  int64_t input_bytes() const { return input_bytes_; }

 private:
  Value input_{std::in_place_type<TensorDict>};
  Weighting weighting_;
  std::shared_ptr<Owners> owners_ = std::make_shared<Owners>();
  int64_t input_bytes_ = 0;
};

// The box of a job's results that one answer fills.
struct Task {
  const Job* job;
  Box box;
};

// Puts the answers for pieces together into the reply for the whole.
class Assembly {
 public:
  // `reply` is the one that the jobs were made from. Its results must have memory.
  Assembly(const InputTree& tree, Reply& reply, Owners& owners, Progress progress,
           int64_t total_bytes);

  // `piece` answers `reductions` for one message, whose jobs were those of `tasks`.
  absl::Status Fill(const Reply& piece, const std::vector<Reduction>& reductions,
                    std::span<const Task> tasks, bool segmented = false);

  // For an answer that fills nothing by itself.
  void Count(const Metrics& metrics);

  void Advance(int64_t bytes);

  // Such as `key "a"`, for errors.
  std::string Describe(const Job& job) const;

 private:
  absl::Status FillState(const PartialState& state, const Task& task, const Part& part,
                         bool segmented);

  const InputTree& tree_;
  Reply& reply_;
  Owners& owners_;
  std::map<std::tuple<std::string, int32_t, StateKind>, size_t> state_at_;
  const Progress progress_;
  const int64_t total_bytes_;
  int64_t sent_bytes_ = 0;
  bool counted_ = false;
};

// For an answer that is not what its request implies.
absl::Status UnexpectedAnswer();

// Writes element `i` of a result for which no element is left, as the server would have: the
// fill value, or else the op's `own`, which is NaN or -1, if the dtype has that.
absl::Status StoreEmpty(const FillValue& fill, double own, DType dtype, void* elements, int64_t i);

}  // namespace sdk
}  // namespace tdreduce
