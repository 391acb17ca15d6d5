#include "client/cli/commands/upload.h"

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
  if (input.index) {
    request.segments = arguments.segments;
    request.segments->index = std::get<Tensor>(operand(*input.index));
  }
  return request;
}

}  // namespace

absl::StatusOr<Reply> Upload(const Arguments& arguments, const Input& input, const Client& client,
                             core::Sink* sink) {
  if (input.on_server) return CallOnServer(arguments, input, client, sink);
  ProgressBar bar;
  InputSource source([&](int64_t read, int64_t total) {
    if (!arguments.call.validate_only) bar.Show(read, total);
  });
  absl::StatusOr<Reply> reply = Executor::Of(client).Run(MakeRequest(arguments, input, source),
                                                         &source, sink, arguments.call);
  TDREDUCE_RETURN_IF_ERROR(reply.ok() ? input.files->Verify() : input.files->CheckUnchanged());
  return reply;
}

}  // namespace tdreduce::cli
