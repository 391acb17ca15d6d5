#include "engine/partial/state_format.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <string_view>

#include "engine/stats/families.h"
#include "engine/stats/wide/wide_statistic.h"
#include "engine/support/status.h"
#include "engine/tensor/nan.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

constexpr const char* kWeightExponent = "weight_exponent";
constexpr int64_t kMaxWeightExponent = 1 << 10;

using Fields = absl::InlinedVector<StateField, kMaxStateBytes / kWordBytes>;

Fields FieldsOf(const Statistic& statistic) {
  return VisitFamily(statistic.family, [&]<class F>(F) {
    const auto fields = F::Fields(statistic);
    return Fields(fields.begin(), fields.end());
  });
}

constexpr int FamiliesOfKind(StateKind kind) {
  int count = 0;
  for (const Family family : kAllFamilies) {
    count += VisitFamily(family, [kind]<class F>(F) { return F::kKind == kind; });
  }
  for (int family = 0; family < static_cast<int>(WideFamily::kEnd); ++family) {
    count += KindOf(static_cast<WideFamily>(family)) == kind ? 1 : 0;
  }
  return count;
}

constexpr bool EachKindHasOneFamily() {
  for (int kind = 1; kind <= UINT8_MAX; ++kind) {
    const int expected = kind <= static_cast<int>(kLastStateKind) ? 1 : 0;
    if (FamiliesOfKind(static_cast<StateKind>(kind)) != expected) return false;
  }
  return true;
}
static_assert(EachKindHasOneFamily());

uint64_t LoadWord(const std::byte* from) {
  uint64_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return word;
}

void StoreWord(uint64_t word, std::byte* to) { std::memcpy(to, &word, sizeof(word)); }

void WriteColumn(const StateField& field, const StateArray& array, std::byte* column) {
  const int64_t stride = StateBytes(array.statistic().family);
  for (int64_t i = 0; i < array.cells(); ++i) {
    const uint64_t word = LoadWord(array.data() + i * stride + field.offset);
    if (field.dtype == DType::kFloat64) {
      const double real = Canonical(std::bit_cast<double>(word ^ field.bits));
      StoreWord(std::bit_cast<uint64_t>(real), column + i * kWordBytes);
    } else if (field.dtype != DType::kBool) {
      StoreWord(word ^ field.bits, column + i * kWordBytes);
    } else {
      const bool set = field.form == StateField::kFlag ? (word & field.bits) != 0 : word >> 63 == 0;
      column[i] = static_cast<std::byte>(set);
    }
  }
}

}  // namespace

absl::StatusOr<const std::byte*> FindStateTensor(const std::vector<NamedTensor>& tensors,
                                                 std::string_view name, DType dtype,
                                                 const Shape& shape) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  if (found == tensors.end()) return Invalid("the tensor ", Quote(name), " is missing");
  const Tensor& tensor = found->tensor;
  if (tensor.dtype != dtype || tensor.shape != shape) {
    return Invalid("the tensor ", Quote(name), " is ", DTypeName(tensor.dtype), " of shape ",
                   FormatShape(tensor.shape), "; expected ", DTypeName(dtype), " of shape ",
                   FormatShape(shape));
  }
  return static_cast<const std::byte*>(tensor.data);
}

StateKind KindOf(Family family) {
  return VisitFamily(family, []<class F>(F) { return std::optional<StateKind>(F::kKind).value(); });
}

absl::StatusOr<std::vector<NamedTensor>> ExportStates(const StateArray& array, const Shape& shape,
                                                      bool weighted, AccumulatorHost& host) {
  std::vector<NamedTensor> tensors;
  for (const StateField& field : FieldsOf(array.statistic())) {
    Tensor& tensor = tensors.emplace_back(NamedTensor{field.name, {field.dtype, shape}}).tensor;
    if (!host.with_elements()) continue;
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const column,
                              host.Allocate(tensor.bytes(), Lifetime::kCall));
    WriteColumn(field, array, column);
    tensor.data = column;
  }
  if (!weighted) return tensors;
  tensors.push_back({kWeightExponent, {DType::kInt64}});
  if (host.with_elements()) {
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const word, host.Allocate(kWordBytes, Lifetime::kCall));
    StoreWord(static_cast<uint64_t>(array.weight_exponent()), word);
    tensors.back().tensor.data = word;
  }
  return tensors;
}

absl::StatusOr<ImportedStates> ImportedStates::Make(const std::vector<NamedTensor>& tensors,
                                                    const StateOrigin& origin, const Shape& shape,
                                                    bool with_elements) {
  ImportedStates states;
  states.statistic_ = origin.statistic;
  size_t expected = origin.weighted ? 1 : 0;
  for (const StateField& field : FieldsOf(origin.statistic)) {
    const std::byte*& column = states.columns_.emplace_back(nullptr);
    if (field.optional && std::ranges::count(tensors, field.name, &NamedTensor::name) == 0)
      continue;
    TDREDUCE_ASSIGN_OR_RETURN(column, FindStateTensor(tensors, field.name, field.dtype, shape));
    ++expected;
  }
  if (origin.weighted) {
    TDREDUCE_ASSIGN_OR_RETURN(const std::byte* const word,
                              FindStateTensor(tensors, kWeightExponent, DType::kInt64, {}));
    const int64_t exponent = with_elements ? static_cast<int64_t>(LoadWord(word)) : 0;
    if (exponent < -kMaxWeightExponent || exponent > kMaxWeightExponent) {
      return Invalid("the state is damaged: ", kWeightExponent, " is ", exponent);
    }
    states.weight_exponent_ = static_cast<int>(exponent);
  }
  if (tensors.size() != expected) {
    return Invalid("there are ", tensors.size(), " tensors; expected ", expected);
  }
  if (with_elements) TDREDUCE_RETURN_IF_ERROR(states.CheckValues(origin, shape));
  return states;
}

void ImportedStates::Read(int64_t first, int64_t count, std::byte* states) const {
  const int64_t stride = StateBytes(statistic_.family);
  std::memset(states, 0, count * stride);
  auto column = columns_.begin();
  for (const StateField& field : FieldsOf(statistic_)) {
    const std::byte* const words = *column++;
    if (words == nullptr) continue;
    const std::byte* const from = words + first * SizeOf(field.dtype);
    for (int64_t i = 0; i < count; ++i) {
      std::byte* const word = states + i * stride + field.offset;
      if (field.dtype != DType::kBool) {
        StoreWord(LoadWord(from + i * kWordBytes) ^ field.bits, word);
      } else if (from[i] != std::byte{0}) {
        StoreWord(LoadWord(word) | field.bits, word);
      } else if (field.form == StateField::kPresence) {
        StoreWord(~uint64_t{0}, word);
      }
    }
  }
}

absl::Status ImportedStates::CheckValues(const StateOrigin& origin, const Shape& shape) const {
  const int64_t cells = Tensor{.shape = shape}.elements();
  StateTile tile;
  for (int64_t first = 0; first < cells; first += StateTile::kStates) {
    const int64_t count = std::min(StateTile::kStates, cells - first);
    Read(first, count, tile.bytes);
    const int64_t sound = VisitFamily(statistic_.family, [&]<class F>(F) {
      const auto* states = reinterpret_cast<const typename F::State*>(tile.bytes);
      int64_t i = 0;
      while (i < count && F::IsPlausible(states[i], origin)) ++i;
      return i;
    });
    if (sound < count) {
      return Invalid("the state is damaged: no input gives its values at ",
                     FormatPosition(shape, first + sound));
    }
  }
  return absl::OkStatus();
}

}  // namespace tdreduce
