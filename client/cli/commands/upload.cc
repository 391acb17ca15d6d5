#include "client/cli/commands/upload.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "client/cli/commands/on_server.h"
#include "client/cli/input/input_source.h"
#include "client/cli/output/progress_bar.h"
#include "client/cpp/executor.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

// A single tensor stands for a dict laid out like `model` with that tensor under every key.
formats::LazyValue ForEachKey(const formats::LazyValue& value, const Value& model) {
  const auto* tensor = std::get_if<Tensor>(&value.layout);
  if (tensor == nullptr) return value;
  formats::LazyValue repeated{model};
  ForEachLeaf(repeated.layout, [&](Tensor& leaf) {
    leaf = *tensor;
    repeated.readers.push_back(value.readers.front());
  });
  return repeated;
}

// Adds the request's tensors to `source`, in the order of core::ForEachTensor.
core::Request MakeRequest(const Arguments& arguments, const Input& input, InputSource& source) {
  const auto operand = [&](const formats::LazyValue& value) {
    source.Add(value, /*is_operand=*/true);
    return value.layout;
  };
  source.Add(input.value, /*is_operand=*/false);
  if (input.src) {
    core::ScatterRequest request{input.value.layout, arguments.scatter};
    request.scatter.index = std::get<Tensor>(operand(*input.index));
    const formats::LazyValue src = ForEachKey(*input.src, input.value.layout);
    source.Add(src, /*is_operand=*/false);
    request.src = src.layout;
    return request;
  }
  core::ReduceRequest request{.input = input.value.layout,
                              .reductions = arguments.reductions,
                              .return_partial = arguments.call.return_partial};
  if (input.mask) request.weighting.mask = operand(*input.mask);
  if (input.weights) request.weighting.weights = operand(*input.weights);
  if (input.reset) request.weighting.reset = operand(*input.reset);
  if (input.index) {
    request.segments = arguments.segments;
    request.segments->index = std::get<Tensor>(operand(*input.index));
  }
  return request;
}

absl::StatusOr<Reply> RunOnFiles(absl::FunctionRef<core::Request(InputSource&)> make_request,
                                 formats::FileSet& files, const CallOptions& options,
                                 const Client& client, core::Sink* sink) {
  ProgressBar bar;
  InputSource source([&](int64_t read, int64_t total) {
    if (!options.validate_only) bar.Show(read, total);
  });
  absl::StatusOr<Reply> reply =
      Executor::Of(client).Run(make_request(source), &source, sink, options);
  TDREDUCE_RETURN_IF_ERROR(reply.ok() ? files.Verify() : files.CheckUnchanged());
  return reply;
}

}  // namespace

absl::StatusOr<Reply> Upload(const Arguments& arguments, const Input& input, const Client& client,
                             core::Sink* sink) {
  if (input.on_server) return CallOnServer(arguments, input, client, sink);
  const auto request = [&](InputSource& source) { return MakeRequest(arguments, input, source); };
  return RunOnFiles(request, *input.files, arguments.call, client, sink);
}

Symbol GraphCall::AddLeaves(std::string name, const formats::LazyValue& value,
                            std::span<const int64_t> leaves) {
  formats::LazyValue& dict =
      inputs_.emplace_back(formats::LazyValue{Value(std::in_place_type<TensorDict>)});
  for (const int64_t leaf : leaves) {
    formats::AddLeaf(absl::StrCat(dict.readers.size()), value.readers[leaf], dict);
  }
  return builder_.Input(std::move(name), dict.layout);
}

Symbol GraphCall::AddTensor(std::string name, const Tensor& tensor) {
  inputs_.push_back(formats::Lazy(tensor));
  return builder_.Input(std::move(name), tensor);
}

absl::StatusOr<Reply> GraphCall::Evaluate(const std::vector<Symbol>& outputs,
                                          formats::FileSet& files, const CallOptions& options,
                                          const Client& client, core::Sink* sink) const {
  TDREDUCE_ASSIGN_OR_RETURN(Graph graph, builder_.Build(outputs));
  const auto request = [&](InputSource& source) -> core::Request {
    for (const formats::LazyValue& input : inputs_) {
      source.Add(input, /*is_operand=*/std::holds_alternative<Tensor>(input.layout));
    }
    return std::move(graph);
  };
  return RunOnFiles(request, files, options, client, sink);
}

absl::StatusOr<std::vector<const Tensor*>> ScalarsOf(const Reply& reply, size_t count) {
  std::vector<const Tensor*> scalars;
  for (const Result& result : reply.results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) { scalars.push_back(&leaf); });
  }
  const auto is_scalar = [](const Tensor* tensor) { return tensor->shape.empty(); };
  if (scalars.size() == count && std::ranges::all_of(scalars, is_scalar)) return scalars;
  return MisshapenReply();
}

absl::StatusOr<ResultLeaves> LeavesOf(const Reply& reply, size_t results) {
  if (reply.results.size() != results) return MisshapenReply();
  ResultLeaves leaves;
  for (const Result& result : reply.results) {
    leaves.push_back(formats::Flatten(result.value));
    if (leaves.back().size() != leaves.front().size()) return MisshapenReply();
  }
  return leaves;
}

}  // namespace tdreduce::cli
