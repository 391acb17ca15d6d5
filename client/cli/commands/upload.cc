#include "client/cli/commands/upload.h"

#include "client/cli/output/progress_bar.h"
#include "client/cli/output/report.h"
#include "client/cpp/cutting/ask.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

// A single tensor stands for a dict laid out like `model` with that tensor under every key.
Value ForEachKey(const Value& value, const Value& model) {
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) return value;
  Value repeated = model;
  ForEachLeaf(repeated, [&](Tensor& leaf) { leaf = *tensor; });
  return repeated;
}

// A scatter cannot be cut, so one that is too large is refused before it is read.
absl::Status CheckScatterFits(const Rpcs& rpcs, const Input& input) {
  int64_t bytes = 0;
  const auto add = [&](const Tensor& tensor) { bytes += tensor.bytes(); };
  ForEachLeaf(input.index->layout, add);
  if (!rpcs.options().validate_only) {
    const Value src = ForEachKey(input.src->layout, input.value.layout);
    ForEachLeaf(input.value.layout, add);
    ForEachLeaf(src, add);
  }
  if (bytes <= kAlwaysFitsBytes) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(const Capabilities capabilities, rpcs.GetCapabilities());
  const int64_t limit = capabilities.limits.max_message_bytes;
  if (bytes <= limit) return absl::OkStatus();
  return TooLarge("the tensors take ", ByteSize(bytes), ", but the server accepts ",
                  ByteSize(limit),
                  " in one message, which a scatter must be; use segment_reduce, choose fewer with "
                  "--select, or raise its --max_message_mb (2047 at most)");
}

absl::StatusOr<Reply> ScatterReduce(const Rpcs& rpcs, Scatter scatter, const Input& input) {
  TDREDUCE_RETURN_IF_ERROR(CheckScatterFits(rpcs, input));
  formats::Owners owners;
  const auto load = [&](const formats::LazyValue& value) {
    return rpcs.options().validate_only ? value.layout : formats::Load(value, owners);
  };
  TDREDUCE_ASSIGN_OR_RETURN(const Value value, load(input.value));
  TDREDUCE_ASSIGN_OR_RETURN(const Value src, load(*input.src));
  TDREDUCE_ASSIGN_OR_RETURN(const Value index, formats::Load(*input.index, owners));
  scatter.index = std::get<Tensor>(index);
  return rpcs.ScatterReduce(value, ForEachKey(src, value), scatter);
}

absl::StatusOr<Reply> Reduce(const Rpcs& rpcs, const Arguments& arguments, const Input& input) {
  const Question question{.input = input.value,
                          .mask = input.mask,
                          .weights = input.weights,
                          .reductions = arguments.reductions,
                          .index = input.index ? input.index->readers.front() : nullptr,
                          .segments = arguments.segments};
  ProgressBar bar;
  return Ask(rpcs, question, [&](int64_t sent, int64_t total) { bar.Show(sent, total); });
}

}  // namespace

absl::StatusOr<Reply> Upload(const Arguments& arguments, const Input& input, const Client& client) {
  const Rpcs rpcs(client, arguments.call);
  absl::StatusOr<Reply> reply =
      input.src ? ScatterReduce(rpcs, arguments.scatter, input) : Reduce(rpcs, arguments, input);
  for (const InputFile& file : input.files) {
    const absl::Status status = file.bytes->CheckUnchanged();
    if (!status.ok()) return Within(file.name, absl::DataLossError(status.message()));
  }
  return reply;
}

}  // namespace tdreduce::cli
