#include "client/cli/commands/precision.h"

#include <algorithm>

#include "client/cli/options/operations.h"
#include "engine/formats/conversion.h"
#include "engine/formats/formats.h"

namespace tdreduce::cli {
namespace {

bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

void WidenTensors(formats::LazyValue& value) {
  for (std::shared_ptr<formats::TensorReader>& reader : value.readers) {
    if (IsHalf(reader->dtype())) reader = HalvesAsFloats(reader);
  }
  UpdateDTypes(value);
}

}  // namespace

bool GivesText(const Arguments& arguments) {
  const formats::Format* const format = formats::FormatOfName(arguments.output_file);
  return arguments.output_file.empty() || (format != nullptr && format->is_text);
}

void WidenResults(Input& input, std::vector<Reduction>& reductions) {
  if (input.on_server) {
    input.on_server->path.widen_floats = true;
    return;
  }
  if (input.src) {
    WidenTensors(input.value);
    return WidenTensors(*input.src);
  }
  const auto has_input_dtype = [](const Reduction& reduction) {
    return GivesValues(reduction.op) && !Takes(reduction.op, OpInfo::kBins) &&
           !reduction.output_dtype;
  };
  if (std::ranges::none_of(reductions, has_input_dtype)) return;
  // Asking for float32 leaves the upload as it is, but would round the results of other dtypes.
  const auto fits = [](const std::shared_ptr<formats::TensorReader>& reader) {
    return IsHalf(reader->dtype()) || reader->dtype() == DType::kFloat32;
  };
  if (!std::ranges::all_of(input.value.readers, fits)) return WidenTensors(input.value);
  if (std::ranges::none_of(input.value.readers, IsHalf, &formats::TensorReader::dtype)) return;
  for (Reduction& reduction : reductions) {
    if (has_input_dtype(reduction)) reduction.output_dtype = DType::kFloat32;
  }
}

// The states of all floats up to float32 are alike: the dtype decides only the last rounding.
void WidenResults(Partial& partial) {
  ForEachLeaf(partial.input, [](Tensor& leaf) {
    if (IsHalf(leaf.dtype)) leaf.dtype = DType::kFloat32;
  });
}

}  // namespace tdreduce::cli
