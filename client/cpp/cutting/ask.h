#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/cutting/assembly.h"
#include "client/cpp/rpcs.h"
#include "engine/formats/tensor_reader.h"

// Reduce and SegmentReduce for inputs and results of any size.
//
// A small request is sent as it is. For any other, and for one that the server finds too large,
// `validate_only` gives the layout of the results or the error, just as one call would. The request
// is then taken apart into jobs, whose answers fill in that layout piece by piece.
namespace tdreduce {
inline namespace sdk {
using namespace formats;

// A request whose tensors are read only as they are sent.
struct Question {
  LazyValue input;
  std::optional<LazyValue> mask;
  std::optional<LazyValue> weights;
  std::vector<Reduction> reductions;
  std::shared_ptr<TensorReader> index;  // Null for Reduce.
  Segments segments;                    // But for the index.
};

// `progress` is called only if the request is cut. An error of a source is passed on as it is.
absl::StatusOr<Reply> Ask(const Rpcs& rpcs, const Question& question, const Progress& progress);

// Cuts the request however small it is.
absl::StatusOr<Reply> AskInPieces(const Rpcs& rpcs, const Question& question, const Budget& budget,
                                  const Progress& progress);

// For tensors in memory. `segments` is null for Reduce.
absl::StatusOr<Reply> Ask(const Rpcs& rpcs, const Value& input, const Segments* segments,
                          const std::vector<Reduction>& reductions, const Weighting& weighting);

}  // namespace sdk
}  // namespace tdreduce
