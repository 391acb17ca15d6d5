#include "client/cli/input/conversion.h"

#include <cmath>
#include <limits>

#include "engine/formats/json.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce::cli {

static_assert(std::numeric_limits<long double>::digits >= 64, "It must hold every dtype's values.");

absl::StatusOr<std::shared_ptr<Source>> ConvertExactly(const std::shared_ptr<Source>& source,
                                                       DType dtype) {
  if (source->dtype() == dtype) return source;
  Owners read;
  TDREDUCE_ASSIGN_OR_RETURN(const Tensor from, Gather(*source, Box::Whole(source->shape()), read));
  const auto owners = std::make_shared<Owners>();
  Tensor to{dtype, from.shape};
  TDREDUCE_ASSIGN_OR_RETURN(char* const data, Allocate(to, *owners));
  for (int64_t i = 0, count = from.elements(); i < count; ++i) {
    const auto value = LoadElement<long double>(from.dtype, from.data, i);
    if (IsFloat(dtype)) {
      StoreElement(dtype, data, i, static_cast<double>(value));
      if (std::isnan(value)) continue;
    } else if (value >= 0 && value < 0x1p64L) {
      StoreElement(dtype, data, i, static_cast<int64_t>(static_cast<uint64_t>(value)));
    } else {
      StoreElement(dtype, data, i,
                   value < 0 && value >= -0x1p63L ? static_cast<int64_t>(value) : 0);
    }
    if (LoadElement<long double>(dtype, data, i) != value) {
      return Invalid(DTypeName(dtype), " cannot hold ", JsonElement(from, i), " exactly");
    }
  }
  return SourceOf(to, owners);
}

void UpdateDTypes(LazyValue& value) {
  auto source = value.sources.begin();
  ForEachLeaf(value.layout, [&](Tensor& leaf) { leaf.dtype = (*source++)->dtype(); });
}

}  // namespace tdreduce::cli
