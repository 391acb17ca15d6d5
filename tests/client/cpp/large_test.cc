// Inputs in pieces against the same inputs in one call, whose results the conformance suite checks.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "client/cpp/cutting/ask.h"
#include "engine/plan/input_tree.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"
#include "tests/client/cpp/server_process.h"

namespace tdreduce {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Layout(const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    return DTypeName(tensor->dtype) + FormatShape(tensor->shape);
  }
  const auto& dict = std::get<TensorDict>(value);
  std::string text = "{" + FormatShape(dict.batch_size) + absl::StrJoin(dict.dim_names, ",");
  for (const Entry& entry : dict.entries) text += " " + entry.key + ":" + Layout(entry.value);
  return text + "}";
}

void ExpectSame(const Tensor& actual, const Tensor& expected) {
  // Two roundings apart. Nothing here cancels to less than 1e-3 of its terms but to nothing.
  const double ulps = SizeOf(actual.dtype) == 8 ? 1e-13 : SizeOf(actual.dtype) == 4 ? 3e-7 : 2e-2;
  for (int64_t i = 0; i < actual.elements(); ++i) {
    if (!IsFloat(actual.dtype)) {
      ASSERT_EQ(LoadElement<int64_t>(actual.dtype, actual.data, i),
                LoadElement<int64_t>(actual.dtype, expected.data, i))
          << "at " << FormatPosition(actual.shape, i);
      continue;
    }
    const auto got = LoadElement<double>(actual.dtype, actual.data, i);
    const auto wanted = LoadElement<double>(actual.dtype, expected.data, i);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    ASSERT_NEAR(got, wanted, ulps * std::fabs(wanted) + 1e-15)
        << "at " << FormatPosition(actual.shape, i);
    ASSERT_TRUE(std::isfinite(wanted));
  }
}

void ExpectSame(const absl::StatusOr<Reply>& actual, const absl::StatusOr<Reply>& expected) {
  // These depend on what a leaf's mask leaves, and pieces may come upon another instance first.
  for (const char* fault : {"no element is left", "the index at"}) {
    const absl::string_view message = expected.status().message();
    if (!absl::StartsWith(message, "reduction") || !absl::StrContains(message, fault)) continue;
    EXPECT_TRUE(absl::StrContains(actual.status().message(), fault)) << actual.status();
    return;
  }
  ASSERT_EQ(actual.status(), expected.status());
  if (!expected.ok()) return;
  ASSERT_EQ(actual->results.size(), expected->results.size());
  for (size_t r = 0; r < expected->results.size(); ++r) {
    const auto& [name, value] = expected->results[r];
    SCOPED_TRACE(name);
    ASSERT_EQ(actual->results[r].name, name);
    ASSERT_EQ(Layout(actual->results[r].value), Layout(value));
    const InputTree got(actual->results[r].value);
    const InputTree wanted(value);
    for (int32_t node = 0; node < got.size(); ++node) {
      SCOPED_TRACE(got.Describe(node));
      if (got[node].tensor != nullptr) ExpectSame(*got[node].tensor, *wanted[node].tensor);
    }
  }
}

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

  Question AsQuestion() const {
    Question question{.input = Lazy(input), .reductions = reductions};
    if (weighting.mask) question.mask = Lazy(*weighting.mask);
    if (weighting.weights) question.weights = Lazy(*weighting.weights);
    if (segments) {
      question.index = ReaderOf(segments->index);
      question.segments = *segments;
    }
    return question;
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
    char* const elements = Allocate(tensor, owners_).value();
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
    Reduction reduction{.op = kAllOps[random_() % (kind == kAnyOp ? kAllOps.size() : 16)]};
    const Op op = reduction.op;
    const bool is_dict = std::holds_alternative<TensorDict>(input);
    reduction.name = absl::StrCat(OpName(op), reductions.size());
    reduction.skip_nan = OneIn(3);
    reduction.ignore_weights = weighting.weights && !TakesWeights(op);
    if (op == Op::kQuantile) reduction.quantiles = {0.25, 1};
    if (OneIn(6)) reduction.output_dtype = DType::kFloat64;
    const bool picks = op == Op::kAmin || op == Op::kAmax || op == Op::kCummin || op == Op::kCummax;
    if (picks ? !OneIn(4) : !KeepsShape(op) && OneIn(4)) reduction.fill_value = 1;
    if (is_dict && OneIn(5)) reduction.exclude = {{std::get<TensorDict>(input).entries[1].key}};
    if (kind != kSegments) {
      reduction.axes = Pick<Axes>({LeafDims{{0}}, LeafDims{{-1}}, LeafDims{{0}}, LeafDims{{1}}});
      if (InfoOf(op).kind != OpInfo::kScan && OneIn(2)) {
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
  Owners owners_;
};

// With messages of 7 KiB, a few thousand elements go down every path.
void CompareRandomCases(Case::Kind kind, int cases, bool through_partial) {
  const ServerProcess server;
  const Client client = server.Connect();
  int answered = 0;
  for (int seed = 0; seed < cases && !::testing::Test::HasFailure(); ++seed) {
    const Case asked(seed, kind);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", Layout(asked.input)));
    const Rpcs whole(client, {});
    const absl::StatusOr<Reply> expected =
        asked.segments
            ? whole.SegmentReduce(asked.input, *asked.segments, asked.reductions, asked.weighting)
            : whole.Reduce(asked.input, asked.reductions, asked.weighting);
    if (through_partial && !expected.ok()) continue;  // Its faults show at other times.
    std::pair<int64_t, int64_t> progress;
    absl::StatusOr<Reply> actual =
        AskInPieces(Rpcs(client, {.return_partial = through_partial}), asked.AsQuestion(),
                    Budget({.max_message_bytes = 8 << 10, .max_memory_bytes = 1 << 20}),
                    [&](int64_t sent, int64_t total) {
                      progress = {sent, total};
                    });
    EXPECT_TRUE(!actual.ok() || progress.first == progress.second);
    if (through_partial && actual.ok()) {
      const PartialResult stored = ParsePartial(SerializePartial(*actual->partial).value()).value();
      actual = client.MergePartials({&stored, 1});
    }
    ExpectSame(actual, expected);
    answered += expected.ok() ? 1 : 0;
  }
  EXPECT_GT(answered, cases / 2);
}

TEST(Cutting, ReduceAgreesWithOneCall) { CompareRandomCases(Case::kAnyOp, 500, false); }
TEST(Cutting, SegmentsAgreeWithOneCall) { CompareRandomCases(Case::kSegments, 150, false); }
TEST(Cutting, PartialsAgreeWithOneCall) { CompareRandomCases(Case::kMergeable, 60, true); }
TEST(Cutting, PartialsOfSegmentsAgreeWithOneCall) { CompareRandomCases(Case::kSegments, 50, true); }

TEST(Cutting, TheBudgetKnowsTheLargestState) {
  const ServerProcess server;
  const Client client = server.Connect();
  const std::vector<int64_t> zeros(10);
  int64_t most = 0;
  for (const Op op : kAllOps) {
    if (!IsMergeable(op)) continue;
    for (const DType dtype : {DType::kFloat64, DType::kInt64}) {
      // Pooled integers may have two states.
      const TensorDict input{.entries = {{"x", Tensor{dtype, {2, 5}, zeros.data()}}}};
      const Reduction reduction{.op = op, .axes = LeafDims{{0}}, .across_leaves = true};
      const Reply reply = client.Reduce(input, {reduction}, {}, {.return_partial = true}).value();
      most = std::max(most, reply.metrics.output_bytes / 5);
    }
  }
  EXPECT_EQ(kSentStateBytes, most);
  EXPECT_GE(kHeldStateBytes, 2 * most);
}

class SmallMessages : public ::testing::Test {
 protected:
  static constexpr int64_t kCount = 3 << 17;  // 3 MiB.

  SmallMessages() { std::iota(ramp_.begin(), ramp_.end(), 0); }

  Tensor Rows(int64_t first, int64_t count) const {
    return {DType::kFloat64, {count}, &ramp_[first]};
  }

  template <class T>
  static T First(const absl::StatusOr<Reply>& reply, size_t result, const KeyPath& path = {}) {
    return Elements<T>(reply.value().results.at(result).value, path)->front();
  }

  std::vector<double> ramp_ = std::vector<double>(kCount);
  ServerProcess server_{{"--max_message_mb=1"}};
  const Client client_ = server_.Connect();
};

TEST_F(SmallMessages, ReduceMeetsNoLimitOnTheWayInOrOut) {
  const auto reply = client_.Reduce(
      Rows(0, kCount), {{.op = Op::kArgmax}, {.op = Op::kMedian}, {.op = Op::kCumsum}});
  EXPECT_EQ(First<int64_t>(reply, 0), kCount - 1);
  EXPECT_EQ(First<double>(reply, 1), (kCount - 1) / 2.0);
  EXPECT_EQ(Elements<double>(reply->results[2].value)->back(), kCount / 2 * (kCount - 1));
  EXPECT_EQ(reply->metrics.input_bytes, 8 * kCount);

  const std::array index = {299'999, 0};
  const auto sparse = client_.SegmentReduce(Rows(5, 2), {View(index, {2}).value()}, {{}});
  EXPECT_EQ(First<double>(sparse, 0), 6);
  EXPECT_EQ(Elements<double>(sparse->results[0].value).value()[299'999], 5);
}

TEST_F(SmallMessages, ALongRunningSumKeepsWhatRoundingTakes) {
  std::ranges::fill(ramp_, 0x1p-20);
  ramp_.front() = 0x1p53;  // Beside which the sum of each piece is lost.
  ramp_.back() = -0x1p53;
  ramp_[kCount / 2] = 0;
  const auto reply = client_.Reduce(Rows(0, kCount), {{.op = Op::kCumsum}});
  // The first and the last piece round their own sums, and those between must not be lost.
  EXPECT_GT(Elements<double>(reply.value().results[0].value)->back(), 0x1p-3);
}

TEST_F(SmallMessages, AZeroOutweighsAnOverflowInAnotherPiece) {
  const auto reply = client_.Reduce(Rows(0, kCount), {{.op = Op::kCumprod}});
  EXPECT_EQ(std::ranges::count(*Elements<double>(reply.value().results[0].value), 0), kCount);
}

TEST_F(SmallMessages, ABadWeightIsNamedByItsPlaceInTheWhole) {
  ramp_[300'000] = -1;
  EXPECT_EQ(client_.Reduce(Rows(0, kCount), {{}}, {.weights = Rows(0, kCount)}).status(),
            absl::InvalidArgumentError("weights: the weight at [300000] is -1; expected a finite "
                                       "number that is not negative"));
}

TEST_F(SmallMessages, AStreamTakesChunksOfAnySizeAndForgetsThem) {
  const auto batch = [&](int64_t first, int64_t rows) {
    const TensorDict inner{{rows}, {}, {{"x", Rows(first, rows)}}};
    return TensorDict{{rows}, {"time"}, {{"in", inner}, {"y", Rows(0, rows)}}};
  };
  std::vector<uint8_t> odd(kCount);
  for (int64_t i = 1; i < kCount; i += 2) odd[i] = 1;
  Stream stream =
      client_.ReduceStream({{.op = Op::kCount}, {.op = Op::kArgmax}, {.op = Op::kAmax}}).value();
  ASSERT_TRUE(stream.Write(batch(0, 10)).ok());
  ASSERT_TRUE(
      stream
          .Write(batch(10, kCount - 10), {.mask = Tensor{DType::kBool, {kCount - 10}, odd.data()}})
          .ok());
  std::ranges::fill(ramp_, 1e9);
  const auto reply = stream.Finish();
  EXPECT_EQ(Layout(reply.value().results[0].value), "{[] in:{[] x:int64[]} y:int64[]}");
  EXPECT_EQ(First<int64_t>(reply, 0, {"y"}), 10 + (kCount - 10) / 2);
  EXPECT_EQ(First<int64_t>(reply, 1, {"in", "x"}), kCount - 1);
  EXPECT_EQ(First<double>(reply, 2, {"in", "x"}), kCount - 1);
  EXPECT_TRUE(absl::IsFailedPrecondition(stream.Write(batch(0, 1))));
}

TEST_F(SmallMessages, AStreamKeepsItsFirstLayoutAndNamesTheCallersChunk) {
  constexpr int64_t kSide = 500;  // A square is cut.
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return Tensor{DType::kFloat64, {rows, columns}, ramp_.data()};
  };
  std::vector<uint8_t> second(kSide);
  second[1] = 1;
  const auto mask = [&](int64_t rows) {
    return Weighting{.mask = Tensor{DType::kBool, {rows}, second.data()}};
  };
  for (const int64_t first_rows : {int64_t{2}, kSide - 1}) {
    Stream stream = client_.ReduceStream({{.op = Op::kSum, .axes = Dims{{0}}}}).value();
    ASSERT_TRUE(stream.Write(matrix(first_rows, kSide), mask(first_rows)).ok());
    ASSERT_TRUE(stream.Write(matrix(kSide, kSide), mask(kSide)).ok());
    ASSERT_TRUE(stream.Write(matrix(3, kSide), mask(3)).ok());
    EXPECT_EQ(First<double>(stream.Finish(), 0), 3 * kSide);
  }

  Stream ragged = client_.ReduceStream({{.op = Op::kSum, .axes = Dims{{0}}}}).value();
  ASSERT_TRUE(ragged.Write(matrix(kSide, kSide)).ok());
  ragged.Write(matrix(kSide, kSide + 1)).IgnoreError();
  EXPECT_THAT(std::string(ragged.Finish().status().message()),
              HasSubstr("chunk 1: the input: the shape [500, 501]"));
}

TEST_F(SmallMessages, AStreamNamesNoPositionWithinAPiece) {
  constexpr int64_t kRows = 500;
  std::vector<double> weights(kRows, 1);
  weights[450] = -1;
  // The refusal races with the last piece, and must end Write wherever it falls.
  for (int attempt = 0; attempt < 50; ++attempt) {
    Stream stream = client_.ReduceStream({{.op = Op::kMean, .axes = Dims{{0}}}}).value();
    stream
        .Write(Tensor{DType::kFloat64, {kRows, kRows + 1}, ramp_.data()},
               {.weights = Tensor{DType::kFloat64, {kRows}, weights.data()}})
        .IgnoreError();
    EXPECT_THAT(std::string(stream.Finish().status().message()),
                HasSubstr("chunk 0: weights: a weight is -1"));
  }
}

TEST_F(SmallMessages, AStreamThatWentWrongGivesNoResult) {
  Stream refused = client_.ReduceStream({{}}).value();
  ASSERT_TRUE(refused.Write(Rows(0, 3)).ok());
  const absl::Status bad_shape = refused.Write(Tensor{.shape = {-1}});
  EXPECT_TRUE(absl::IsInvalidArgument(bad_shape));
  EXPECT_EQ(refused.Finish().status(), bad_shape);

  Stream changed = client_.ReduceStream({{}}).value();
  ASSERT_TRUE(changed.Write(Rows(0, 3)).ok());
  changed.Write(Tensor{DType::kInt64, {kCount}, ramp_.data()}).IgnoreError();
  EXPECT_THAT(std::string(changed.Finish().status().message()), HasSubstr("int64"));

  EXPECT_TRUE(absl::IsInvalidArgument(client_.ReduceStream({{}})->Finish().status()));
  EXPECT_TRUE(client_.ReduceStream({{}})->Write(Rows(0, kCount)).ok());  // And abandoned.

  Stream orphaned = client_.ReduceStream({{}}).value();
  ASSERT_TRUE(orphaned.Write(Rows(0, 3)).ok());
  server_.End(SIGKILL);
  EXPECT_TRUE(absl::IsUnavailable(orphaned.Finish().status()));
}

TEST_F(SmallMessages, MergesMorePartialsThanAMessageHolds) {
  constexpr int64_t kColumns = 4096;
  const std::vector<Reduction> reductions = {{.op = Op::kVar, .axes = Dims{{0}}},
                                             {.op = Op::kArgmax, .axes = Dims{{0}}}};
  std::vector<PartialResult> partials;
  for (int64_t row = 0; row < 12; ++row) {
    Stream stream = client_.ReduceStream(reductions, {.return_partial = true}).value();
    ASSERT_TRUE(stream.Write(Tensor{DType::kFloat64, {1, kColumns}, &ramp_[row]}).ok());
    partials.push_back(*stream.Finish().value().partial);
  }
  const auto merged = client_.MergePartials(partials);
  EXPECT_DOUBLE_EQ(First<double>(merged, 0), 13);  // Of 0 to 11.
  EXPECT_EQ(First<int64_t>(merged, 1), 11);
  EXPECT_TRUE(absl::IsInvalidArgument(client_.MergePartials({}).status()));

  partials.front().contents.version = 2;
  const std::string newer = SerializePartial(partials.front()).value() + "\x98\x06\x01";
  EXPECT_THAT(std::string(ParsePartial(newer).status().message()), HasSubstr("version 2"));
}

TEST(Cutting, NeighbouringElementsAreNotCopied) {
  const std::array<int16_t, 6> elements = {0, 1, 2, 3, 4, 5};
  const auto source = ReaderOf(View(elements, {3, 2}).value());
  Owners owners;
  EXPECT_EQ(Gather(*source, {{1, 0}, {2, 2}}, owners)->data, &elements[2]);
  const Value column = Gather(*source, {{1, 1}, {2, 1}}, owners).value();
  const std::span<const int16_t> gathered = Elements<int16_t>(column).value();
  EXPECT_THAT(std::vector(gathered.begin(), gathered.end()), ElementsAre(3, 5));
}

}  // namespace
}  // namespace tdreduce
