// Random calls in tiny tiles give what one program gives, and the same bits wherever their inputs
// lie.
#include <cmath>
#include <random>

#include "engine/tensor/text.h"
#include "tests/conformance/support/graphs.h"
#include "tests/core/routes.h"
#include "tests/cuda_host/resident_route.h"

namespace tdreduce::testing {
namespace {

constexpr int kResidentSeeds = 60;

class RandomCalls : public ::testing::Test {
 protected:
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }

  Shape AnyShape(int64_t rank) {
    Shape shape(rank);
    for (int64_t& size : shape) size = OneOf<int64_t>({1, 2, 3, 4, 6, 6, 7, 12, rank < 3 ? 90 : 5});
    return shape;
  }
  // A shape that broadcasts to this one.
  Shape Thinned(Shape shape) {
    for (int64_t& size : shape) size = Below(2) == 0 ? 1 : size;
    return shape;
  }
  Tensor Keep(Array array) { return arrays_.emplace_back(std::move(array)).tensor(); }
  Tensor Values(const Shape& shape, DType dtype = DType::kFloat64) {
    return Keep(RandomArray(dtype, shape, random_()));
  }
  Tensor Integers(const Shape& shape, int64_t bound, DType dtype = DType::kInt64) {
    return Keep(Array(dtype, shape, [&](int64_t) { return Below(bound); }));
  }
  std::vector<int64_t> AnyDims(size_t rank) {
    std::vector<int64_t> dims = {Below(static_cast<int64_t>(rank))};
    for (int64_t dim = 0; dim < static_cast<int64_t>(rank); ++dim) {
      if (dim != dims[0] && Below(3) == 0) dims.push_back(dim);
    }
    return dims;
  }
  Weighting AnyWeighting(const Shape& shape) {
    Weighting weighting;
    if (Below(2) == 0) weighting.mask = Values(Thinned(shape), DType::kBool);
    if (Below(2) == 0) weighting.weights = Integers(Thinned(shape), 4, DType::kFloat64);
    return weighting;
  }
  Reduction AnyReduction(bool of_segments, int64_t number) {
    Reduction reduction{.name = std::to_string(number)};
    do reduction.op = kAllOps[Below(kAllOps.size())];
    while (of_segments && (KeepsShape(reduction.op) || IsWide(reduction.op)));
    reduction.ignore_weights = !TakesWeights(reduction.op);
    if (reduction.op == Op::kQuantile) reduction.quantiles = {0.9, 0.25};
    if (Takes(reduction.op, OpInfo::kReverse)) reduction.reverse = Below(2) == 0;
    if (Takes(reduction.op, OpInfo::kDiscount) && Below(2) == 0) reduction.discount = 0.9;
    if (Takes(reduction.op, OpInfo::kK)) reduction.k = Below(4);
    return reduction;
  }

  void Check(const core::Request& request) {
    const auto expected = Route().InMemory(request);
    const core::Tiling tiling{OneOf<int64_t>({1, 4, 7, 16, 64, 200}), OneOf<int64_t>({1, 2, 4})};
    SCOPED_TRACE(absl::StrCat("tiles of ", tiling.tile_elements, ", runs of ", tiling.min_run));
    const auto in_memory = Route{tiling}.InMemory(request);
    const auto by_boxes = Route{tiling}.ByBoxes(request);
    ASSERT_EQ(in_memory.status().code(), expected.status().code())
        << in_memory.status() << expected.status();
    ASSERT_EQ(by_boxes.status().code(), expected.status().code())
        << by_boxes.status() << expected.status();
    if (!expected.ok()) return;
    ++succeeded_;
    for (size_t leaf = 0; leaf < expected->size(); ++leaf) {
      const Array& want = expected->at(leaf);
      const Array& got = by_boxes->at(leaf);
      const Exact tolerance = want.dtype() == DType::kFloat64 ? 1e-9
                              : IsFloat(want.dtype())         ? 1e-6
                                                              : 0;
      for (int64_t i = 0; i < want.size(); ++i) {
        const auto same = [](Exact a, Exact b) {
          return a == b || (std::isnan(a) && std::isnan(b));
        };
        ASSERT_TRUE(same(got[i], in_memory->at(leaf)[i])) << "result " << leaf << " at " << i;
        const Exact bound = std::isfinite(want[i]) ? tolerance * (1 + std::abs(want[i])) : 0;
        ASSERT_TRUE(same(got[i], want[i]) || std::abs(got[i] - want[i]) <= bound)
            << "result " << leaf << " " << want.Describe() << " at " << i << ": " << got[i]
            << ", not " << want[i];
      }
    }
  }

  // On the host harness, tensors on the device must give the bits that they give from the host. The
  // harness is too slow for the larger calls and the smallest tiles.
  void CheckResident(const core::Request& request) {
    int64_t elements = 0;
    core::ForEachTensor(request, [&](const Tensor& tensor) { elements += tensor.elements(); });
    for (const Array& result : Route().InMemory(request).value_or(std::vector<Array>())) {
      elements += result.size();
    }
    if (elements > 1500) return;
    static Engine* const engine = MakeGpuEngine().release();
    const core::Tiling tiling{OneOf<int64_t>({64, 200, 1 << 16}), OneOf<int64_t>({1, 2, 4})};
    std::vector<Lying> ways(5);
    for (Lying& way : ways) way = static_cast<Lying>(Below(5));
    GpuRoute route{*engine, tiling};
    const auto resident = route.Resident(request, ways);
    if (absl::IsUnimplemented(resident.status())) return;
    const auto from_host = GpuRoute{*engine, tiling}.FromHost(request);
    ASSERT_EQ(resident.status().code(), from_host.status().code()) << resident.status();
    if (!resident.ok()) return;
    ASSERT_TRUE(HaveSameBits(*resident, *from_host));
    for (const Tensor& tensor : route.source.read) ASSERT_TRUE(IsIndexOrWeights(tensor, request));
  }

  // The planner surveys these on the host. No other resident tensor may be read from there.
  static bool IsIndexOrWeights(const Tensor& tensor, const core::Request& request) {
    if (const auto* reduce = std::get_if<core::ReduceRequest>(&request)) {
      const std::optional<Value>& weights = reduce->weighting.weights;
      return (weights && std::get<Tensor>(*weights).data == tensor.data) ||
             (reduce->segments && reduce->segments->index.data == tensor.data);
    }
    return tensor.dtype == DType::kInt64;  // The other tests give that to no other tensor.
  }

  // Most requests must be valid, or the comparison would say little.
  void Repeat(int count, const std::function<core::Request()>& make) {
    for (int seed = 0; seed < count && !HasFatalFailure(); ++seed) {
      SCOPED_TRACE(absl::StrCat("seed ", seed));
      random_.seed(seed);
      arrays_.clear();
      const core::Request request = make();
      Check(request);
      if (seed < kResidentSeeds) CheckResident(request);
    }
    EXPECT_GT(succeeded_, count / 2);
  }

 private:
  std::mt19937_64 random_;
  std::deque<Array> arrays_;
  int succeeded_ = 0;
};

TEST_F(RandomCalls, Reductions) {
  Repeat(400, [&] {
    const Shape shape = AnyShape(1 + Below(4));
    core::ReduceRequest request{.weighting = AnyWeighting(shape)};
    TensorDict dict;
    for (int64_t i = 0, leaves = 1 + Below(3); i < leaves; ++i) {
      dict.entries.push_back(
          {std::to_string(i), Values(shape, OneOf({DType::kFloat32, DType::kFloat64,
                                                   DType::kFloat64, DType::kInt8}))});
    }
    request.input = dict;
    for (int64_t i = 0, count = 1 + Below(3); i < count; ++i) {
      Reduction& reduction = request.reductions.emplace_back(AnyReduction(false, i));
      std::vector<int64_t> dims = AnyDims(shape.size());
      if (KeepsShape(reduction.op) && reduction.op != Op::kSoftmax) dims.resize(1);
      reduction.axes = LeafDims{dims};
      reduction.across_leaves = !KeepsShape(reduction.op) && Below(3) == 0;
      if (Takes(reduction.op, OpInfo::kReset) && Below(2) == 0) {
        request.weighting.reset = Values(Thinned(shape), DType::kBool);
      }
    }
    return request;
  });
}

TEST_F(RandomCalls, Segments) {
  Repeat(400, [&] {
    const Shape shape = AnyShape(1 + Below(3));
    const int64_t axis = Below(std::ssize(shape));
    const int64_t count = OneOf<int64_t>({1, 3, 40});
    std::vector<Exact> ids(shape[axis]);
    for (Exact& id : ids) id = Below(count);
    if (Below(2) == 0) std::ranges::sort(ids);
    core::ReduceRequest request{Values(shape, OneOf({DType::kFloat64, DType::kFloat32})),
                                AnyWeighting(shape)};
    if (Below(3) == 0) {
      // Rows without a segment, which the mask leaves out but for one now and then.
      Shape along(shape.size(), 1);
      along[axis] = shape[axis];
      for (Exact& id : ids) id = Below(4) == 0 ? OneOf<Exact>({-1, -100}) : id;
      ids.back() = 0;
      const bool forgets = Below(4) == 0;
      request.weighting.mask = Keep(Array(
          DType::kBool, along, [&](int64_t i) { return ids[i] >= 0 || (forgets && i == 1); }));
    }
    request.segments = {Keep(Array(OneOf({DType::kInt64, DType::kInt8}), {shape[axis]}, ids)),
                        Below(2) == 0 ? std::optional(count) : std::nullopt, LeafDims{{axis}}};
    for (int64_t i = 0, ops = 1 + Below(3); i < ops; ++i)
      request.reductions.push_back(AnyReduction(true, i));
    return request;
  });
}

TEST_F(RandomCalls, Scatter) {
  Repeat(400, [&] {
    const Shape input = AnyShape(1 + Below(3));
    Scatter scatter{.dim = Below(std::ssize(input)),
                    .op = OneOf({Op::kSum, Op::kProd, Op::kMean, Op::kAmin, Op::kAmax}),
                    .exclude_self = Below(2) == 0};
    Shape index = input;
    index[scatter.dim] = AnyShape(1)[0];
    for (int64_t& size : index) size = Below(4) == 0 ? 1 + Below(size) : size;
    Shape src = index;
    for (int64_t& size : src) size += Below(4) == 0 ? 2 : 0;
    scatter.index_shape = index;
    scatter.index = Integers(Below(2) == 0 ? Thinned(index) : index, input[scatter.dim]);
    const DType dtype = OneOf({DType::kFloat64, DType::kFloat32, DType::kInt32, DType::kUInt64});
    return core::ScatterRequest{Values(input, dtype), scatter, Values(src, dtype)};
  });
}

TEST_F(RandomCalls, ExpressionsAndGradients) {
  using enum Function;
  Repeat(400, [&] {
    GraphWriter w;
    Shape shape = AnyShape(1 + Below(3));
    GraphWriter::Name x = w.Input(Values(shape));
    const bool differentiates = Below(2) == 0;
    for (int64_t depth = 1 + Below(5); depth > 0; --depth) {
      const int64_t dim = Below(std::ssize(shape));
      switch (Below(13)) {
        case 0:
          x = w.Call(OneOf({kAdd, kMul}), {w.Call(kSin, {x}), w.Input(Values(Thinned(shape)))});
          break;
        case 1:
        case 2: {
          const Op op = OneOf(
              {Op::kMean, Op::kSum, Op::kLogSumExp, differentiates ? Op::kMean : Op::kMedian});
          x = w.Call(kSub, {x, w.Reduce(op, w.Call(kCos, {x}), AnyDims(shape.size()), true)});
          break;
        }
        case 3:
          x = w.Reduce(OneOf({Op::kSoftmax, Op::kLogSoftmax}), x, AnyDims(shape.size()));
          break;
        case 4:
        case 9: {
          if (differentiates) break;
          nodes::Reduce scan{x, {OneOf({Op::kCumsum, Op::kCummax}), LeafDims{{dim}}}};
          scan.reduction.reverse = Below(2) == 0;
          if (Below(2) == 0) scan.reset = w.Input(Values(Thinned(shape), DType::kBool));
          x = w.Add(scan);
          break;
        }
        case 10:
        case 11:
          std::swap(shape[dim], shape.back());
          if (dim + 1 < std::ssize(shape)) x = w.Add(nodes::Transpose{x, {dim, -1}, {-1, dim}});
          break;
        case 5:
          std::ranges::reverse(shape);
          x = w.Add(nodes::Reshape{x, shape});
          break;
        case 6: {
          const int64_t length = std::exchange(shape[dim], OneOf<int64_t>({1, 5}));
          if (Below(3) == 0) shape[0] = 1 + Below(shape[0]);
          x = w.Add(nodes::Gather{x, dim, w.Input(Integers(shape, length))});
          break;
        }
        case 7: {
          const int64_t rows = std::exchange(shape[dim], OneOf<int64_t>({2, 30}));
          x = w.Add(nodes::SegmentReduce{
              .input = x,
              .reduction = {.op = OneOf({Op::kSum, Op::kMean}), .fill_value = 0},
              .index = w.Input(Integers({rows}, shape[dim])),
              .num_segments = shape[dim],
              .axis = LeafDims{{dim}}});
          break;
        }
        case 8: {
          Shape picks = shape;
          picks[dim] = 2;
          x = w.Add(nodes::ScatterReduce{.input = x,
                                         .op = OneOf({Op::kSum, Op::kAmax}),
                                         .dim = dim,
                                         .index = w.Input(Integers(picks, shape[dim])),
                                         .src = w.Input(Values(picks))});
          break;
        }
        default:
          x = w.Call(kAdd, {x, w.Add(nodes::Constructor{Fill::kRand, shape})});
      }
    }
    const GraphWriter::Name total = w.Reduce(Op::kSum, w.Call(kSquare, {x}));
    w.graph.outputs = {x, total};
    if (differentiates) w.graph.backward = Backward{total, {"in0"}};
    return w.graph;
  });
}

}  // namespace
}  // namespace tdreduce::testing
