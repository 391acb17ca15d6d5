#include "engine/formats/conversion.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "engine/formats/json.h"
#include "engine/formats/views.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64, "It must hold every dtype's values.");

// Converts each box of another reader as it is read.
class Converted final : public TensorReader {
 public:
  // `from` holds the elements of `box`, in a tensor whose whole shape is `shape`.
  using Convert = absl::Status (*)(const Tensor& from, const Box& box, const Shape& shape,
                                   char* out);

  Converted(std::shared_ptr<TensorReader> reader, DType dtype, Convert convert)
      : TensorReader(dtype, reader->shape()), reader_(std::move(reader)), convert_(convert) {}

  absl::Status Read(const Box& box, char* out) override {
    return ReadInBlocks(*reader_, box, [&](const Box& part, const Tensor& from) {
      return convert_(from, part, shape(),
                      std::exchange(out, out + part.elements() * SizeOf(dtype())));
    });
  }

 private:
  const std::shared_ptr<TensorReader> reader_;
  const Convert convert_;
};

absl::Status CopyAsMask(const Tensor& from, const Box& box, const Shape& shape, char* out) {
  for (int64_t i = 0, count = from.elements(); i < count; ++i) {
    const auto value = LoadElement<int64_t>(from.dtype, from.data, i);
    out[i] = static_cast<char>(value);
    if (value == 0 || value == 1) continue;
    const BoxRuns runs(shape, box);
    return Invalid("the mask at ",
                   FormatPosition(shape, runs.Offset(i / runs.length()) + i % runs.length()),
                   " is ", JsonElement(from, i), "; expected 0 or 1");
  }
  return absl::OkStatus();
}

absl::Status CopyAsFloats(const Tensor& from, const Box& /*box*/, const Shape& /*shape*/,
                          char* out) {
  VisitDType(from.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) < sizeof(float) && std::is_same_v<decltype(Widen(T{})), float>) {
      const auto* const narrow = static_cast<const T*>(from.data);
      std::transform(narrow, narrow + from.elements(), reinterpret_cast<float*>(out),
                     [](T element) { return Widen(element); });
    }
  });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<TensorReader>> ConvertExactly(
    const std::shared_ptr<TensorReader>& reader, DType dtype) {
  if (reader->dtype() == dtype) return reader;
  Owners read;
  TDREDUCE_ASSIGN_OR_RETURN(const Tensor from, Gather(*reader, Box::Whole(reader->shape()), read));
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
  return ReaderOf(to, owners);
}

std::shared_ptr<TensorReader> IntegersAsMask(std::shared_ptr<TensorReader> integers) {
  return std::make_shared<Converted>(std::move(integers), DType::kBool, CopyAsMask);
}

std::shared_ptr<TensorReader> HalvesAsFloats(std::shared_ptr<TensorReader> halves) {
  return std::make_shared<Converted>(std::move(halves), DType::kFloat32, CopyAsFloats);
}

void UpdateDTypes(LazyValue& value) {
  auto reader = value.readers.begin();
  ForEachLeaf(value.layout, [&](Tensor& leaf) { leaf.dtype = (*reader++)->dtype(); });
}

}  // namespace tdreduce::formats
