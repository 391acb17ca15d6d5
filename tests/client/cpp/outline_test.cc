// Requests sent as outlines against the same requests with their elements, whose results the
// conformance suite checks.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/match.h"
#include "client/cpp/remote/compute_call.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "tests/client/cpp/server_fixture.h"

namespace tdreduce {
namespace {

// A random request. Some break a rule, and must then fail alike.
class Case {
 public:
  enum Kind : uint8_t { kAnyOp, kMergeable, kSegments };

  Case(int seed, Kind kind) : random_(seed) {
    const Shape batch = {Pick<int64_t>({0, 1, 7, 40, 40, 300, 300}), Pick<int64_t>({1, 2, 5})};
    const int form = Pick({0, 1, 1, 2});
    if (form == 0 && kind == kSegments) {
      input = Leaf(Pick<Shape>({{3000}, {900, 3}, {2, 700, 2}, {5, 30}}));
    } else if (form == 0) {
      input =
          Leaf(Pick<Shape>({{3000}, {2, 1500}, {1500, 2}, {3, 2, 600}, {40, 3, 30}, {500, 20}}));
    } else if (form == 1 || kind == kSegments) {
      const TensorDict inner{batch, {"", "b"}, {{"x.0", Leaf(batch, {3})}, {"y", Leaf(batch)}}};
      input = TensorDict{
          {batch[0]}, {"a"}, {{"in", inner}, {"x.1", Leaf(batch, {Pick<int64_t>({0, 3, 3, 3})})}}};
    } else {
      input = TensorDict{.entries = {{"h.0.w", Leaf({60, 70})},
                                     {"h.1.w", Leaf({2, 1300})},
                                     {"h.0.b", Leaf(Pick<Shape>({{}, {9}, {60, 4}}))},
                                     {"none", Value(std::in_place_type<TensorDict>)}}};
    }
    if (OneIn(3)) weighting.mask = Operand(DType::kBool);
    if (OneIn(5)) weighting.weights = Operand(DType::kFloat32);
    if (kind == kSegments) AddSegments();
    for (int count = Pick({1, 2, 3}); count > 0; --count) AddReduction(kind);
  }

  Value input;
  Weighting weighting;
  std::optional<Segments> segments;
  std::vector<Reduction> reductions;

 private:
  bool OneIn(int count) { return random_() % count == 0; }

  template <class T>
  T Pick(std::initializer_list<T> items) {
    return items.begin()[random_() % items.size()];
  }

  template <class Next>
  Tensor Filled(DType dtype, Shape shape, Next next) {
    Tensor tensor{dtype, std::move(shape)};
    std::byte* const elements = memory_(tensor.bytes()).value();
    tensor.data = elements;
    for (int64_t i = 0; i < tensor.elements(); ++i)
      StoreElement<double>(dtype, elements, i, next(i));
    return tensor;
  }

  // Few values, so that extrema tie, and powers of two, so that products are exact.
  Tensor Leaf(Shape shape, const Shape& features = {}) {
    shape.insert(shape.end(), features.begin(), features.end());
    const DType dtype = Pick({DType::kFloat32, DType::kFloat32, DType::kFloat64, DType::kFloat64,
                              DType::kBFloat16, DType::kInt8, DType::kInt64, DType::kUInt64});
    const bool odd = OneIn(2);
    return Filled(dtype, shape, [&](int64_t) {
      if (!IsFloat(dtype)) return OneIn(400) ? Pick({2.0, 5.0}) : Pick({1.0, 1.0, 3.0});
      if (odd && OneIn(700)) return Pick<double>({NAN, NAN, INFINITY, -INFINITY, 0});
      return OneIn(400) ? Pick({-4.0, 4.0, 0.25}) : Pick({1.0, -1.0, 0.5, 2.0});
    });
  }

  Value Operand(DType dtype) {
    const int sparse = Pick({2, 2, 500});
    const auto like = [&](Shape shape) {
      for (int64_t& size : shape) size = OneIn(3) ? 1 : size;
      return Filled(dtype, shape, [&](int64_t) { return OneIn(sparse) ? Pick({1, 2}) : 0; });
    };
    if (const auto* tensor = std::get_if<Tensor>(&input)) {
      const auto [front, back] = Pick<std::pair<int, int>>({{0, 0}, {0, 0}, {1, 0}, {0, 1}});
      return like({tensor->shape.begin() + front, tensor->shape.end() - back});
    }
    if (OneIn(2)) return like(std::get<TensorDict>(input).batch_size);
    Value each = input;
    ForEachLeaf(each, [&](Tensor& leaf) { leaf = like(leaf.shape); });
    std::get<TensorDict>(each).batch_size = {};
    std::get<TensorDict>(each).dim_names = {};
    if (Entry& first = std::get<TensorDict>(each).entries.front(); first.key == "in") {
      first.value = like(std::get<TensorDict>(first.value).batch_size);
    }
    return each;
  }

  void AddSegments() {
    const Tensor* first = nullptr;
    ForEachLeaf(input, [&](const Tensor& leaf) { first = first != nullptr ? first : &leaf; });
    const int64_t axis = first->shape[0] == 2 || (first->shape[0] < 10 && OneIn(2)) ? 1 : 0;
    const int64_t rows = first->shape[axis];
    const int64_t count = Pick({1, 3, 3, 25});
    const bool sorted = OneIn(2);
    const Tensor index = Filled(Pick({DType::kInt64, DType::kUInt8}), {rows}, [&](int64_t row) {
      return sorted ? row * count / rows : static_cast<int64_t>(random_() % count);
    });
    segments = {index, std::nullopt, LeafDims{{axis}}};
    if (OneIn(2)) segments->num_segments = count + Pick({-1, 0, 0, 0, 9});
  }

  void AddReduction(Kind kind) {
    Op op = Op::kSum;
    do {
      op = kAllOps[random_() % kAllOps.size()];
    } while ((kind != kAnyOp && !IsMergeable(op)) || (kind == kSegments && IsWide(op)));
    Reduction reduction{.op = op};
    const bool is_dict = std::holds_alternative<TensorDict>(input);
    reduction.name = absl::StrCat(OpName(op), reductions.size());
    reduction.skip_nan = OneIn(3);
    reduction.ignore_weights = weighting.weights && !TakesWeights(op);
    if (op == Op::kQuantile) reduction.quantiles = {0.25, 1};
    if (Takes(op, OpInfo::kK)) reduction.k = Pick({1, 2});
    if (Takes(op, OpInfo::kRange) && (kind != kAnyOp || OneIn(2))) reduction.range = {-1, 3};
    if (OneIn(6)) reduction.output_dtype = DType::kFloat64;
    const bool picks = op == Op::kAmin || op == Op::kAmax || op == Op::kCummin ||
                       op == Op::kCummax || op == Op::kTopk;
    if (picks ? !OneIn(4) : !KeepsShape(op) && Takes(op, OpInfo::kFillValue) && OneIn(4))
      reduction.fill_value = 1;
    if (is_dict && OneIn(5)) reduction.exclude = {{std::get<TensorDict>(input).entries[1].key}};
    if (kind != kSegments) {
      reduction.axes = Pick<Axes>({LeafDims{{0}}, LeafDims{{-1}}, LeafDims{{0}}, LeafDims{{1}}});
      if (!KeepsShape(op) && OneIn(2)) {
        reduction.axes = Pick<Axes>({Scope::kAll, Scope::kAll, Scope::kBatch, Scope::kNone,
                                     is_dict ? Scope::kFeature : Scope::kAll, LeafDims{{0, -1}}});
      }
      if (!reductions.empty() && OneIn(2)) reduction.axes = reductions.back().axes;
      reduction.keepdim = !KeepsShape(op) && OneIn(5);
      reduction.across_leaves = is_dict && !KeepsShape(op) && OneIn(3);
      if (reduction.across_leaves && OneIn(2)) {
        reduction.group_depth = Pick({1, 2});
        reduction.group_separator = Pick({"", "."});
      }
    }
    if (is_dict && (!reduction.across_leaves || reduction.group_depth > 0) && OneIn(4)) {
      reduction.key_prefix = "p.";
    }
    reductions.push_back(reduction);
  }

  std::mt19937 random_;
  BlockMemory memory_;
};

// Has the server ask for every element, however small the request is.
absl::StatusOr<Reply> SendAsOutline(const Transport& transport,
                                    const core::ReduceRequest& request) {
  TDREDUCE_ASSIGN_OR_RETURN(
      const Outgoing outgoing,
      WriteRequest(request, /*source=*/nullptr, {.return_partial = request.return_partial},
                   /*small_bytes=*/-1));
  ComputeCall call(
      transport, outgoing.bytes(), transport.DeadlineAfter(absl::Seconds(60)),
      {.results = std::ssize(request.reductions), .return_partial = request.return_partial});
  TDREDUCE_RETURN_IF_ERROR(call.Send(outgoing, /*is_last=*/true));
  return call.Finish();
}

void CompareRandomCases(Case::Kind kind, int cases, bool return_partial) {
  const ServerProcess server;
  const Client client = server.Connect();
  const Transport transport(server.address(), {});
  const CallOptions options{.return_partial = return_partial};
  int answered = 0;
  for (int seed = 0; seed < cases && !::testing::Test::HasFailure(); ++seed) {
    const Case drawn(seed, kind);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", LayoutText(drawn.input)));
    const absl::StatusOr<Reply> expected =
        drawn.segments ? client.SegmentReduce(drawn.input, *drawn.segments, drawn.reductions,
                                              drawn.weighting, options)
                       : client.Reduce(drawn.input, drawn.reductions, drawn.weighting, options);
    const absl::StatusOr<Reply> actual = SendAsOutline(
        transport,
        {drawn.input, drawn.weighting, drawn.segments, drawn.reductions, return_partial});
    // A row that the mask drops may have any index. So if the mask is outlined, the index is
    // checked as the call runs, and the error may name another bad row than the first.
    if (drawn.weighting.mask && absl::StrContains(expected.status().message(), "the index at [")) {
      ASSERT_EQ(actual.status().code(), expected.status().code());
      ASSERT_TRUE(absl::StrContains(actual.status().message(), "the index at ["));
      continue;
    }
    ASSERT_EQ(actual.status(), expected.status());
    if (!expected.ok()) continue;
    ++answered;
    if (return_partial) {
      EXPECT_TRUE(SerializePartial(*actual->partial) == SerializePartial(*expected->partial));
    }
    ASSERT_EQ(actual->results.size(), expected->results.size());
    for (size_t i = 0; i < expected->results.size(); ++i) {
      const auto& [name, value] = expected->results[i];
      EXPECT_EQ(actual->results[i].name, name);
      EXPECT_EQ(LayoutText(actual->results[i].value), LayoutText(value));
      EXPECT_TRUE(BitsOf(actual->results[i].value) == BitsOf(value)) << name;
    }
  }
  EXPECT_GT(answered, cases / 2);
}

TEST(Outlines, GiveTheSameReductions) { CompareRandomCases(Case::kAnyOp, 500, false); }
TEST(Outlines, GiveTheSameSegments) { CompareRandomCases(Case::kSegments, 150, false); }
TEST(Outlines, GiveTheSamePartials) { CompareRandomCases(Case::kMergeable, 60, true); }
TEST(Outlines, GiveTheSamePartialsOfSegments) { CompareRandomCases(Case::kSegments, 50, true); }

TEST(Slicer, CopiesOnlyShortRuns) {
  constexpr int64_t kColumns = 20'000;
  std::vector<int16_t> elements(3 * kColumns);
  std::iota(elements.begin(), elements.end(), -30'000);
  const Slicer slicer({View(elements, {3, kColumns}).value()}, /*source=*/nullptr);
  const std::vector<core::TensorBox> boxes = {
      {0, {{1, 0}, {2, kColumns}}}, {0, {{0, 5}, {2, 9'000}}}, {0, {{1, 1}, {2, 1}}}};
  const BoxElements sliced = slicer.Slice(boxes).value();
  const auto run = [&](int64_t first, size_t count) {
    return std::pair(reinterpret_cast<const char*>(&elements[first]), 2 * count);
  };
  const auto piece = [&](size_t i) {
    return std::pair(sliced.pieces.at(i).data(), sliced.pieces.at(i).size());
  };
  EXPECT_TRUE(piece(0) == run(kColumns, 2 * kColumns));
  EXPECT_TRUE(piece(1) == run(5, 9'000));
  EXPECT_TRUE(piece(2) == run(kColumns + 5, 9'000));
  const std::array<int16_t, 2> column = {-9'999, 10'001};
  EXPECT_EQ(sliced.pieces.at(3), BitsOf(View(column, {2}).value()));
}

}  // namespace
}  // namespace tdreduce
