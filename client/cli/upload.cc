#include "client/cli/upload.h"

#include "client/cli/report.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

// No server's limit is lower, so smaller uploads need not ask for it.
constexpr int64_t kLowestMessageLimit = 1 << 20;

absl::Status CheckFits(const Input& input, bool validate_only, const Client& client) {
  int64_t bytes = 0;
  const auto add = [&](const Tensor& tensor) { bytes += tensor.bytes(); };
  if (input.index) ForEachLeaf(*input.index, add);
  if (!validate_only) {
    ForEachLeaf(input.value, add);
    for (const auto* operand : {&input.weighting.mask, &input.weighting.weights, &input.src}) {
      if (*operand) ForEachLeaf(**operand, add);
    }
  }
  if (bytes <= kLowestMessageLimit) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(const Capabilities capabilities, client.GetCapabilities());
  const int64_t limit = capabilities.limits.max_message_bytes;
  if (bytes <= limit) return absl::OkStatus();
  return TooLarge("the tensors take ", ByteSize(bytes), ", but the server accepts ",
                  ByteSize(limit),
                  " in one call; choose fewer with --select, or raise its --max_message_mb "
                  "(2047 at most)");
}

}  // namespace

Outcome LoadForUpload(const Arguments& arguments, const Client& client, Input& input) {
  const bool validate_only = arguments.call.validate_only;
  absl::StatusOr<Input> loaded = LoadInput(arguments.input);
  if (!loaded.ok()) return Failure(ExitCode::kBadInput, loaded.status());
  if (const absl::Status status = CheckFits(*loaded, validate_only, client); !status.ok()) {
    return CallFailure(status);
  }
  loaded = Unpack(arguments.input, *std::move(loaded), /*index_only=*/validate_only);
  if (!loaded.ok()) return Failure(ExitCode::kBadInput, loaded.status());
  input = *std::move(loaded);
  return {};
}

absl::StatusOr<Reply> Upload(const Arguments& arguments, const Input& input, const Client& client) {
  if (!input.index) {
    return client.Reduce(input.value, arguments.reductions, input.weighting, arguments.call);
  }
  const auto& index = std::get<Tensor>(*input.index);
  if (input.src) {
    Scatter scatter = arguments.scatter;
    scatter.index = index;
    return client.ScatterReduce(input.value, *input.src, scatter, arguments.call);
  }
  Segments segments = arguments.segments;
  segments.index = index;
  return client.SegmentReduce(input.value, segments, arguments.reductions, input.weighting,
                              arguments.call);
}

}  // namespace tdreduce::cli
