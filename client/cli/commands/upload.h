#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/cli/input/input.h"
#include "client/cli/options/arguments.h"
#include "engine/core/source.h"
#include "tdreduce/client.h"

namespace tdreduce::cli {

// Makes the call that the command stands for. DATA_LOSS means that a file could not be read, or
// changed meanwhile. `sink` is as in Executor::Run.
absl::StatusOr<Reply> Upload(const Arguments& arguments, const Input& input, const Client& client,
                             core::Sink* sink = nullptr);

// An expression over tensors of files.
class GraphCall {
 public:
  // An input that is a dict of the leaves with these numbers, under the keys "0", "1" and so on.
  Symbol AddLeaves(std::string name, const formats::LazyValue& value,
                   std::span<const int64_t> leaves);
  // Its elements must outlive the call.
  Symbol AddTensor(std::string name, const Tensor& tensor);

  // As Upload. `files` are those of the inputs.
  absl::StatusOr<Reply> Evaluate(const std::vector<Symbol>& outputs, formats::FileSet& files,
                                 const CallOptions& options, const Client& client,
                                 core::Sink* sink = nullptr) const;

 private:
  GraphBuilder builder_;
  std::vector<formats::LazyValue> inputs_;
};

// The leaves of all results, in order. INTERNAL unless they are `count` single numbers.
absl::StatusOr<std::vector<const Tensor*>> ScalarsOf(const Reply& reply, size_t count);

// For each result, its leaves. INTERNAL unless there are `results`, all with as many.
using ResultLeaves = std::vector<std::vector<formats::NamedLeaf>>;
absl::StatusOr<ResultLeaves> LeavesOf(const Reply& reply, size_t results);

inline absl::Status MisshapenReply() {
  return absl::InternalError("the reply does not have the tensors that were asked for");
}

}  // namespace tdreduce::cli
