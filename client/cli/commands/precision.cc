#include "client/cli/commands/precision.h"

#include <algorithm>

#include "client/cli/input/conversion.h"
#include "client/cli/options/operations.h"
#include "engine/formats/formats.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce::cli {
namespace {

bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

class Widened final : public Source {
 public:
  explicit Widened(std::shared_ptr<Source> halves)
      : Source(DType::kFloat32, halves->shape()), halves_(std::move(halves)) {}

  absl::Status Read(const Box& box, char* out) override {
    Owners owners;
    TDREDUCE_ASSIGN_OR_RETURN(const Tensor halves, Gather(*halves_, box, owners));
    (halves.dtype == DType::kFloat16 ? Copy<Float16> : Copy<BFloat16>)(halves, out);
    return absl::OkStatus();
  }

 private:
  template <class Half>
  static void Copy(const Tensor& halves, char* out) {
    const auto* const from = static_cast<const Half*>(halves.data);
    std::transform(from, from + halves.elements(), reinterpret_cast<float*>(out),
                   [](Half half) { return Widen(half); });
  }

  const std::shared_ptr<Source> halves_;
};

void WidenTensors(LazyValue& value) {
  for (std::shared_ptr<Source>& source : value.sources) {
    if (IsHalf(source->dtype())) source = std::make_shared<Widened>(source);
  }
  UpdateDTypes(value);
}

}  // namespace

bool GivesText(const Arguments& arguments) {
  return arguments.output_file.empty() || FormatOfName(arguments.output_file) == Format::kJson;
}

void WidenResults(Input& input, std::vector<Reduction>& reductions) {
  if (input.src) {
    WidenTensors(input.value);
    return WidenTensors(*input.src);
  }
  const auto has_input_dtype = [](const Reduction& reduction) {
    return GivesValues(reduction.op) && !reduction.output_dtype;
  };
  if (std::ranges::none_of(reductions, has_input_dtype)) return;
  // Asking for float32 leaves the upload as it is, but would round the results of other dtypes.
  const auto fits = [](const std::shared_ptr<Source>& source) {
    return IsHalf(source->dtype()) || source->dtype() == DType::kFloat32;
  };
  if (!std::ranges::all_of(input.value.sources, fits)) return WidenTensors(input.value);
  if (std::ranges::none_of(input.value.sources, IsHalf, &Source::dtype)) return;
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
