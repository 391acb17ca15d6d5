#include "tests/fuzz/composer.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>

#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/validate.h"

namespace tdreduce::fuzz {
namespace {

constexpr double kSpecials[] = {0,        -0.0,      1,   -1,    0.5,     2,        3,
                                INFINITY, -INFINITY, NAN, 1e300, DBL_MAX, -DBL_MAX, DBL_TRUE_MIN,
                                1e-300,   FLT_MAX,   710, 1e19,  0x1p63,  -0x1p63,  65536};

// With a `limit`, the elements lie below it, and the three patterns are random, sorted and all the
// largest. Without one, pattern 0 gives small numbers, and the others extreme or special values.
template <class T>
void Fill(std::span<T> elements, int pattern, int64_t limit, uint32_t seed) {
  std::minstd_rand random(seed);
  const auto from = [](int64_t value) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(value);
    } else {
      return Narrow<T>(static_cast<double>(value));
    }
  };
  for (size_t i = 0; i < elements.size(); ++i) {
    const auto word = static_cast<int64_t>(random());
    if (limit > 0) {
      const auto sorted = static_cast<int64_t>(static_cast<double>(i) / elements.size() * limit);
      elements[i] = from(pattern == 0 ? word % limit : pattern == 1 ? sorted : limit - 1);
    } else if (pattern == 0) {
      elements[i] = from(word % 7 - 2);
    } else if constexpr (std::is_integral_v<T>) {
      elements[i] = word % 2 == 0 ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    } else {
      elements[i] = Narrow<T>(kSpecials[(pattern == 1 ? word : seed) % std::size(kSpecials)]);
    }
  }
}

}  // namespace

int Composer::Below(int count) {
  if (rest_.empty()) return 0;
  const auto byte = static_cast<uint8_t>(rest_.front());
  rest_.remove_prefix(1);
  return byte % count;
}

int64_t Composer::Integer() {
  const int64_t base =
      Pick<int64_t>({0, kMaxRank, int64_t{1} << 16, int64_t{1} << 26, INT32_MAX, int64_t{1} << 32,
                     int64_t{1} << 48, kMaxElements, int64_t{1} << 62, INT64_MAX - 1, -INT64_MAX});
  return base + (Below(3) - 1);
}

int64_t Composer::Size() {
  if (Rarely()) return Integer();
  // Around the widths of vectors, tiles, windows and tasks.
  if (OneIn(8)) return Pick({8, 16, 32, 64, 128, 256, 1024, 4096, 66'000}) + Below(3) - 1;
  return Pick({2, 3, 1, 2, 3, 1, 4, 5, 7, 0});
}

int64_t Composer::Dim() { return Rarely() ? Integer() : Pick({0, 0, 0, -1, -1, 1, -2, 2}); }

double Composer::Real() { return kSpecials[Below(std::size(kSpecials))]; }

std::string Composer::Key() {
  if (Rarely()) return Pick<std::string>({"", "\n\"", ".", std::string(kMaxKeyBytes, 'k')});
  return Pick({"a", "b", "c", "a.b", "a.c", "b.a.é"});
}

KeyPath Composer::Path() {
  KeyPath path(Pick({1, 1, 2, 0}));
  for (std::string& key : path) key = Key();
  return path;
}

Shape Composer::AnyShape(int max_rank) {
  Shape shape((1 + Below(max_rank + 1)) % (max_rank + 1));
  for (int64_t& size : shape) size = Size();
  if (Rarely()) shape.resize(kMaxRank + 1 - Below(4), 1);
  return shape;
}

Axes Composer::AnyAxes() {
  switch (Below(6)) {
    case 0:
      return UpTo(Scope::kNone);
    case 1:
      return Pick<Axes>({LeafDims{}, Dims{}, DimNames{}, DimNames{{"d1", "d0"}}});
    case 2:
      return Pick<Axes>({LeafDims{{0, Dim()}}, Dims{{Dim(), Dim()}}, LeafDims{{0, 2, Dim()}}});
    default:
      return OneAxis();
  }
}

Axes Composer::OneAxis() {
  if (OneIn(8)) return DimNames{{Pick({"d0", "d1", ""})}};
  return OneIn(4) ? Axes(Dims{{Dim()}}) : LeafDims{{Dim()}};
}

Reduction Composer::AnyReduction() {
  Reduction reduction{.op = UpTo(kAllOps.back()), .axes = AnyAxes(), .skip_nan = OneIn(4)};
  // Whether to set an option: one time in `one_in` where it applies, and rarely where it does not.
  const auto offer = [&](bool apt, int one_in) { return apt ? OneIn(one_in) : Rarely(); };
  const auto share = [&] { return Rarely() ? Real() : Below(9) / 8.0; };
  const Op op = reduction.op;
  const bool reduces = !KeepsShape(op);
  reduction.keepdim = offer(reduces, 4);
  reduction.across_leaves = offer(reduces, 4);
  reduction.ignore_weights = offer(!TakesWeights(op), 2);
  if (offer(Takes(op, OpInfo::kCorrection), 2)) reduction.correction = Real();
  if (offer(Takes(op, OpInfo::kBias), 2)) reduction.bias = OneIn(2);
  if (offer(Takes(op, OpInfo::kFisher), 2)) reduction.fisher = OneIn(2);
  reduction.approx = offer(Takes(op, OpInfo::kApprox), 2);
  reduction.reverse = offer(Takes(op, OpInfo::kReverse), 2);
  if (offer(Takes(op, OpInfo::kDiscount), 2)) reduction.discount = Pick({0.0, 0.5, 1.0, 2.0});
  if (offer(Takes(op, OpInfo::kBins), 4)) {
    double edge = Real();
    reduction.edges.resize(1 + Below(9));
    for (double& each : reduction.edges) each = edge += share();
  }
  const bool equal_bins = Takes(op, OpInfo::kBins) && reduction.edges.empty();
  if (offer(equal_bins, 2)) reduction.bins = Rarely() ? Integer() : 1 + Below(40);
  if (offer(equal_bins, 1) && !OneIn(4)) reduction.range = {-share(), OneIn(4) ? Real() : 9};
  if (offer(Takes(op, OpInfo::kK), 1)) reduction.k = Rarely() ? Integer() : Below(4);
  if (offer(Takes(op, OpInfo::kLargest), 2)) reduction.largest = OneIn(2);
  if (offer(op == Op::kNorm, 2)) reduction.p = Real();
  if (offer(op == Op::kQuantile, 2)) {
    reduction.quantiles.resize(1 + Below(20));
    std::ranges::generate(reduction.quantiles, share);
  }
  if (offer(op == Op::kQuantile && reduction.quantiles.empty(), 1)) reduction.q = share();
  if (offer(op == Op::kQuantile || op == Op::kMedian, 2)) {
    reduction.interpolation = UpTo(Interpolation::kInvertedCdf);
  }
  if (offer(reduces || op == Op::kCummin || op == Op::kCummax, 8)) {
    reduction.fill_value = OneIn(4) ? FillValue(Integer()) : FillValue(Real());
  }
  if (OneIn(16)) {
    (OneIn(2) ? reduction.mask_layout : reduction.weights_layout) =
        UpTo(OperandLayout::kReducedDims);
  }
  if (offer(reduction.across_leaves, 2)) reduction.group_depth = Rarely() ? Integer() : Below(3);
  if (offer(reduction.group_depth > 0, 2)) reduction.group_separator = Pick({".", "a", "é"});
  if (OneIn(8)) reduction.output_dtype = UpTo(kAllDTypes.back());
  while (OneIn(16)) (OneIn(2) ? reduction.select : reduction.exclude).push_back(Path());
  if (OneIn(32)) (OneIn(2) ? reduction.key_prefix : reduction.key_suffix) = Key();
  return reduction;
}

std::vector<Reduction> Composer::Reductions() {
  std::vector<Reduction> reductions(Rarely() ? 0 : Pick({1, 1, 2, 4}));
  for (size_t i = 0; i < reductions.size(); ++i) {
    reductions[i] = AnyReduction();
    if (i > 0 && !OneIn(4)) reductions[i].axes = reductions[0].axes;
    if (!OneIn(8)) reductions[i].name = std::to_string(i);
  }
  return reductions;
}

Tensor Composer::Filled(Shape shape, DType dtype, int64_t limit) {
  if (Rarely()) shape = AnyShape(3);
  // The codec refuses such a tensor before a planner sees it.
  if (!CheckedElements(shape).ok()) shape = {};
  Tensor tensor{dtype, std::move(shape)};
  const int64_t count = tensor.elements();
  if (stored_elements_ + count > kMaxStoredElements) {
    has_elements_ = false;
    return tensor;
  }
  stored_elements_ += count;
  std::byte* const block = blocks_.Allocate(tensor.bytes());
  const int pattern = Below(3);
  const uint32_t seed = Below(256);
  VisitDType(dtype, [&]<class T>(T) {
    Fill(std::span(reinterpret_cast<T*>(block), count), pattern, limit, seed);
  });
  // Any byte, which gives bools that are neither 0 nor 1 and indices that are out of range.
  if (count > 0 && OneIn(16)) block[Below(256) % tensor.bytes()] = std::byte(Below(256));
  tensor.data = block;
  return tensor;
}

Tensor Composer::AnyTensor(const Shape& shape) {
  return Filled(shape,
                OneIn(2) ? UpTo(kAllDTypes.back()) : Pick({DType::kFloat32, DType::kFloat64}),
                /*limit=*/0);
}

Tensor Composer::Counts(const Shape& shape, int64_t limit, DType dtype) {
  return Filled(shape, dtype, OneIn(16) ? 0 : std::clamp<int64_t>(limit, 1, kMaxElements));
}

Tensor Composer::Index(const Shape& shape, int64_t limit) {
  return Counts(shape, limit, OneIn(4) ? UpTo(kAllDTypes.back()) : DType::kInt64);
}

Value Composer::AnyValue(const Shape& batch_size, int depth) {
  Shape shape = batch_size;
  const auto extend = [&](const Shape& more) {
    shape.insert(shape.end(), more.begin(), more.end());
  };
  if (depth == 0 || !OneIn(depth == 3 ? 2 : 4)) {
    extend(AnyShape(2));
    return AnyTensor(shape);
  }
  if (OneIn(8)) extend(AnyShape(1));
  TensorDict dict{shape};
  if (OneIn(4)) {
    for (size_t i = 0; i < shape.size(); ++i) dict.dim_names.push_back("d" + std::to_string(i));
  }
  if (Rarely()) dict.dim_names.push_back(Key());
  for (int i = Pick({2, 1, 3, 2, 0}); i > 0; --i) {
    std::string key = OneIn(4) ? Key() : std::string(1, static_cast<char>('a' + i - 1));
    dict.entries.push_back({std::move(key), AnyValue(shape, depth - 1)});
  }
  return dict;
}

Value Composer::Like(const Value& model) {
  Value value = model;
  ForEachLeaf(value, [&](Tensor& leaf) {
    leaf = OneIn(16) ? AnyTensor(leaf.shape) : Filled(leaf.shape, leaf.dtype, /*limit=*/0);
  });
  return value;
}

Value Composer::CountsFor(const Value& input) {
  const auto* dict = std::get_if<TensorDict>(&input);
  if (dict != nullptr && OneIn(2)) {
    TensorDict own = *dict;
    for (Entry& entry : own.entries) entry.value = CountsFor(entry.value);
    if (Rarely() && !own.entries.empty()) own.entries.pop_back();
    return own;
  }
  Shape shape = dict != nullptr ? dict->batch_size : std::get<Tensor>(input).shape;
  for (int64_t& size : shape) size = OneIn(4) ? 1 : size;
  if (!shape.empty() && OneIn(4)) shape.erase(shape.begin());
  return Counts(shape, 3, UpTo(kAllDTypes.back()));
}

std::optional<Value> Composer::ResetFor(const Value& input, Op op) {
  if (!Takes(op, OpInfo::kReset) && !Rarely()) return std::nullopt;
  return WeightingFor(input).mask;
}

Weighting Composer::WeightingFor(const Value& input) {
  Weighting weighting;
  if (OneIn(4)) weighting.mask = CountsFor(input);
  if (OneIn(6)) weighting.weights = CountsFor(input);
  return weighting;
}

}  // namespace tdreduce::fuzz
