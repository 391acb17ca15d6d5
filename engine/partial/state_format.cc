#include "engine/partial/state_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "engine/stats/families.h"
#include "engine/support/status.h"
#include "engine/tensor/nan.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

constexpr const char* kWeightExponent = "weight_exponent";
// Beyond what float64 elements and weights can give, and far from overflowing an int.
constexpr int64_t kMaxExponent = 1 << 14;
constexpr int64_t kMaxWeightExponent = 1 << 10;
// The most elements, each with the largest weight that is left unscaled.
constexpr double kMaxTotalWeight = 0x1p90;

// One tensor of a state, and the word of the struct that it comes from.
struct Field {
  enum Form : uint8_t {
    kPlain,
    kFlag,      // One bit of the word.
    kKey,       // The element behind an extremum's key.
    kPresence,  // Whether a position is not -1.
  };

  const char* name;
  size_t offset;
  DType dtype = DType::kFloat64;
  Form form = kPlain;
  uint64_t bit = 0;
  bool optional = false;  // Its words are 0 if the tensor is absent.
};

using Fields = absl::InlinedVector<Field, 6>;

Field Flag(const char* name, size_t offset, uint64_t bit) {
  return {name, offset, DType::kBool, Field::kFlag, bit};
}

template <class State>
Fields ExtremumFields(const Statistic& statistic, DType dtype) {
  const size_t position = offsetof(State, position);
  return {{"value", offsetof(State, key), dtype, Field::kKey},
          statistic.positioned ? Field{"position", position, DType::kInt64}
                               : Field{"seen", position, DType::kBool, Field::kPresence}};
}

Fields FieldsOf(const Statistic& statistic) {
  switch (statistic.family) {
    case Family::kSum:
      return {{"sum", offsetof(Sum::State, total.high)},
              {"sum_error", offsetof(Sum::State, total.low)},
              {"count", offsetof(Sum::State, count)},
              {"exponent", offsetof(Sum::State, exponent), DType::kInt64}};
    case Family::kIntegerSum:
      return {{"sum", offsetof(IntegerSum::State, total), DType::kInt64},
              Flag("seen", offsetof(IntegerSum::State, seen), 1)};
    case Family::kProduct:
      return {{"product", offsetof(Product::State, product)},
              Flag("seen", offsetof(Product::State, seen), Product::kSomething),
              Flag("seen_zero", offsetof(Product::State, seen), Product::kZero),
              Flag("seen_nonfinite", offsetof(Product::State, seen), Product::kNonfinite),
              {.name = "exponent",
               .offset = offsetof(Product::State, exponent),
               .dtype = DType::kInt64,
               .optional = true}};
    case Family::kIntegerProduct:
      return {{"product", offsetof(IntegerProduct::State, product), DType::kInt64},
              Flag("seen", offsetof(IntegerProduct::State, seen), 1)};
    case Family::kExtremum:
      return ExtremumFields<Extremum::State>(statistic, DType::kFloat64);
    case Family::kIntegerExtremum:
      return ExtremumFields<IntegerExtremum::State>(
          statistic, statistic.is_unsigned ? DType::kUInt64 : DType::kInt64);
    case Family::kMoments:
      return {{"count", offsetof(Moments::State, count)},
              {"mean", offsetof(Moments::State, mean.high)},
              {"mean_error", offsetof(Moments::State, mean.low)},
              {"squares", offsetof(Moments::State, squares.high)},
              {"squares_error", offsetof(Moments::State, squares.low)},
              {"exponent", offsetof(Moments::State, exponent), DType::kInt64}};
    default:  // Both pivoted sums have one layout.
      return {{"pivot", offsetof(LogSumExp::State, pivot)},
              {"sum", offsetof(LogSumExp::State, total.high)},
              {"sum_error", offsetof(LogSumExp::State, total.low)}};
  }
}

// The bits in which a field and its word differ. The key of 0 has exactly those that Orient flips.
uint64_t FlippedBits(const Field& field, const Statistic& statistic) {
  if (field.form != Field::kKey) return 0;
  return statistic.family == Family::kExtremum
             ? std::bit_cast<uint64_t>(Extremum::Orient(0, statistic))
             : std::bit_cast<uint64_t>(IntegerExtremum::Orient(0, statistic));
}

uint64_t LoadWord(const std::byte* from) {
  uint64_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return word;
}

void StoreWord(uint64_t word, std::byte* to) { std::memcpy(to, &word, sizeof(word)); }

void WriteColumn(const Field& field, const StateArray& array, std::byte* column) {
  const int64_t stride = StateBytes(array.statistic().family);
  const uint64_t flipped = FlippedBits(field, array.statistic());
  for (int64_t i = 0; i < array.cells(); ++i) {
    const uint64_t word = LoadWord(array.data() + i * stride + field.offset);
    if (field.dtype == DType::kFloat64) {
      const double real = Canonical(std::bit_cast<double>(word ^ flipped));
      StoreWord(std::bit_cast<uint64_t>(real), column + i * kWordBytes);
    } else if (field.dtype != DType::kBool) {
      StoreWord(word ^ flipped, column + i * kWordBytes);
    } else {
      const bool set = field.form == Field::kFlag ? (word & field.bit) != 0 : word >> 63 == 0;
      column[i] = static_cast<std::byte>(set);
    }
  }
}

using Description = ImportedStates::Description;

bool IsPlausibleCount(double count, int64_t exponent, const Description& description) {
  const double most =
      description.weighted ? kMaxTotalWeight : static_cast<double>(description.samples);
  return count >= 0 && count <= most && exponent >= -kMaxExponent && exponent <= kMaxExponent;
}

bool IsPlausible(const Sum::State& state, const Description& description) {
  if (!IsPlausibleCount(state.count, state.exponent, description)) return false;
  const bool tallies = description.statistic.term > Term::kSquare;
  return !tallies || (state.total.high >= 0 && state.total.high <= state.count &&
                      state.total.low == 0 && state.exponent == 0);
}

bool IsPlausible(const Moments::State& state, const Description& description) {
  if (!IsPlausibleCount(state.count, state.exponent, description)) return false;
  return !IsFinite(state.squares.high) || (state.squares.high >= 0 && IsFinite(state.mean.value()));
}

bool IsPlausible(const Product::State& state, const Description& description) {
  // Each factor brings at most 1074, and a product that is scaled may lie as far the other way.
  const int64_t most = 1075 * (description.samples + 1);
  return state.exponent >= -most && state.exponent <= most;
}

template <class State>
bool IsPlausible(const State& state, const Description& description) {
  if constexpr (requires { state.position; }) {
    if (state.position < 0 || state.position >= description.samples) return state.position == -1;
    if constexpr (std::is_same_v<State, Extremum::State>) {
      const DType dtype = description.leaf_dtype;
      return IsFloat(dtype) ||
             std::fabs(state.key) <= Scaled(1, 8 * static_cast<int>(SizeOf(dtype)));
    }
  } else if constexpr (requires { state.pivot; }) {
    return !(state.total.high < 0);
  }
  return true;
}

absl::StatusOr<const std::byte*> Find(const std::vector<NamedTensor>& tensors,
                                      std::string_view name, DType dtype, const Shape& shape) {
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

}  // namespace

StateKind KindOf(Family family) {
  switch (family) {
    case Family::kSum:
      return StateKind::kSum;
    case Family::kIntegerSum:
      return StateKind::kIntegerSum;
    case Family::kProduct:
      return StateKind::kProduct;
    case Family::kIntegerProduct:
      return StateKind::kIntegerProduct;
    case Family::kExtremum:
      return StateKind::kExtremum;
    case Family::kIntegerExtremum:
      return StateKind::kIntegerExtremum;
    case Family::kMoments:
      return StateKind::kMoments;
    case Family::kLogSumExp:
      return StateKind::kLogSumExp;
    default:
      return StateKind::kPowerSum;
  }
}

absl::StatusOr<std::vector<NamedTensor>> ExportStates(const StateArray& array, const Shape& shape,
                                                      bool weighted, AccumulatorHost& host) {
  std::vector<NamedTensor> tensors;
  for (const Field& field : FieldsOf(array.statistic())) {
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
                                                    const Description& description,
                                                    bool with_elements) {
  ImportedStates states;
  states.statistic_ = description.statistic;
  size_t expected = description.weighted ? 1 : 0;
  for (const Field& field : FieldsOf(description.statistic)) {
    const std::byte*& column = states.columns_.emplace_back(nullptr);
    if (field.optional && std::ranges::count(tensors, field.name, &NamedTensor::name) == 0)
      continue;
    TDREDUCE_ASSIGN_OR_RETURN(column, Find(tensors, field.name, field.dtype, description.shape));
    ++expected;
  }
  if (description.weighted) {
    TDREDUCE_ASSIGN_OR_RETURN(const std::byte* const word,
                              Find(tensors, kWeightExponent, DType::kInt64, {}));
    const int64_t exponent = with_elements ? static_cast<int64_t>(LoadWord(word)) : 0;
    if (exponent < -kMaxWeightExponent || exponent > kMaxWeightExponent) {
      return Invalid("the state is damaged: ", kWeightExponent, " is ", exponent);
    }
    states.weight_exponent_ = static_cast<int>(exponent);
  }
  if (tensors.size() != expected) {
    return Invalid("there are ", tensors.size(), " tensors; expected ", expected);
  }
  if (with_elements) TDREDUCE_RETURN_IF_ERROR(states.CheckValues(description));
  return states;
}

void ImportedStates::Read(int64_t first, int64_t count, std::byte* states) const {
  const int64_t stride = StateBytes(statistic_.family);
  std::memset(states, 0, count * stride);
  auto column = columns_.begin();
  for (const Field& field : FieldsOf(statistic_)) {
    const std::byte* const words = *column++;
    if (words == nullptr) continue;
    const std::byte* const from = words + first * SizeOf(field.dtype);
    const uint64_t flipped = FlippedBits(field, statistic_);
    for (int64_t i = 0; i < count; ++i) {
      std::byte* const word = states + i * stride + field.offset;
      if (field.dtype != DType::kBool) {
        StoreWord(LoadWord(from + i * kWordBytes) ^ flipped, word);
      } else if (from[i] != std::byte{0}) {
        StoreWord(LoadWord(word) | field.bit, word);
      } else if (field.form == Field::kPresence) {
        StoreWord(~uint64_t{0}, word);
      }
    }
  }
}

absl::Status ImportedStates::CheckValues(const Description& description) const {
  const int64_t cells = Tensor{.shape = description.shape}.elements();
  StateTile tile;
  for (int64_t first = 0; first < cells; first += StateTile::kStates) {
    const int64_t count = std::min(StateTile::kStates, cells - first);
    Read(first, count, tile.bytes);
    const int64_t sound = VisitFamily(statistic_.family, [&]<class F>(F) {
      const auto* states = reinterpret_cast<const typename F::State*>(tile.bytes);
      int64_t i = 0;
      while (i < count && IsPlausible(states[i], description)) ++i;
      return i;
    });
    if (sound < count) {
      return Invalid("the state is damaged: no input gives its values at ",
                     FormatPosition(description.shape, first + sound));
    }
  }
  return absl::OkStatus();
}

}  // namespace tdreduce
