#include "tests/fuzz/requests.h"

#include <random>

namespace tdreduce::fuzz {

core::ReduceRequest ComposeReduce(Composer& composer) {
  const Value input = composer.AnyValue(composer.AnyShape(3));
  const std::vector<Reduction> reductions = composer.Reductions();
  Weighting weighting = composer.WeightingFor(input);
  if (!reductions.empty()) weighting.reset = composer.ResetFor(input, reductions.front().op);
  return {input, weighting, std::nullopt, reductions};
}

core::ReduceRequest ComposeSegmentReduce(Composer& composer) {
  const Shape batch_size = {composer.Size(), composer.Size()};
  const Value input = composer.AnyValue(batch_size);
  const int64_t count = composer.Size();
  const int dim = composer.Below(2);
  Segments segments{composer.Index({batch_size[dim]}, count)};
  if (!composer.OneIn(2)) segments.num_segments = count;
  segments.axis = composer.OneIn(8) ? composer.AnyAxes() : LeafDims{{dim}};
  if (!segments.num_segments && composer.OneIn(2)) {
    segments.index_kind = composer.OneIn(4) ? IndexKind::kOffsets : IndexKind::kKeys;
    if (segments.index_kind == IndexKind::kOffsets) {
      segments.index = composer.Index({composer.Size()}, batch_size[dim] + 1);
    } else if (composer.OneIn(2)) {
      segments.index = composer.AnyTensor(composer.OneIn(2) ? Shape{batch_size[dim]}
                                                            : Shape{batch_size[dim], count});
    }
  }
  std::vector<Reduction> reductions = composer.Reductions();
  for (Reduction& reduction : reductions) {
    if (!composer.Rarely()) reduction.axes = Reduction().axes;
  }
  const Weighting weighting = composer.WeightingFor(input);
  return {input, weighting, segments, reductions};
}

core::ScatterRequest ComposeScatter(Composer& composer) {
  const Shape shape = composer.AnyShape(3);
  const Value input = composer.OneIn(4) ? composer.AnyValue(shape) : composer.AnyTensor(shape);
  Scatter scatter{.dim = composer.Dim(), .exclude_self = composer.OneIn(2)};
  scatter.op = composer.Rarely()
                   ? composer.UpTo(kAllOps.back())
                   : composer.Pick({Op::kSum, Op::kProd, Op::kMean, Op::kAmin, Op::kAmax});

  // The source and the index have a length of their own along the dim.
  const int64_t dim = scatter.dim < 0 ? scatter.dim + std::ssize(shape) : scatter.dim;
  const bool exists = dim >= 0 && dim < std::ssize(shape);
  Shape index_shape = shape;
  if (exists) index_shape[dim] = composer.Size();
  Value src = composer.Like(input);
  if (auto* tensor = std::get_if<Tensor>(&src)) {
    *tensor = composer.OneIn(4) ? composer.AnyTensor(index_shape)
                                : composer.Counts(index_shape, 5, tensor->dtype);
  } else {
    index_shape = shape;
  }
  for (int64_t& size : index_shape) size = composer.OneIn(8) ? size / 2 : size;
  if (composer.OneIn(2)) {
    scatter.index_shape = composer.Rarely() ? composer.AnyShape(3) : index_shape;
    for (int64_t& size : index_shape) size = composer.OneIn(2) ? 1 : size;
  }
  scatter.index = composer.Index(index_shape, exists ? shape[dim] : 1);
  return {input, scatter, src};
}

Value Resized(const Value& model, size_t dim, int64_t size, Composer& composer) {
  const auto resized = [&](Shape shape) {
    if (dim < shape.size()) shape[dim] = size;
    return shape;
  };
  if (const auto* tensor = std::get_if<Tensor>(&model)) {
    return composer.Like(Tensor{tensor->dtype, resized(tensor->shape)});
  }
  const auto& dict = std::get<TensorDict>(model);
  TensorDict piece{resized(dict.batch_size), dict.dim_names};
  for (const Entry& entry : dict.entries) {
    if (composer.OneIn(16)) continue;
    piece.entries.push_back({entry.key, Resized(entry.value, dim, size, composer)});
  }
  return piece;
}

std::vector<core::ReduceRequest> ComposePieces(int dim, bool segments, Composer& composer) {
  const Value model = composer.AnyValue(dim == 0 && composer.OneIn(2) ? Shape{2} : Shape{2, 3});
  const bool weighted = composer.OneIn(4);
  std::vector<core::ReduceRequest> pieces(composer.Pick({2, 1, 3, 5}));
  std::vector<Reduction> reductions = composer.Reductions();
  for (Reduction& reduction : reductions) {
    if (segments) reduction.axes = Reduction().axes;
  }
  for (core::ReduceRequest& piece : pieces) {
    piece.reductions = reductions;
    piece.return_partial = true;
    const int64_t size = composer.Size();
    piece.input = composer.Rarely() ? composer.AnyValue({}) : Resized(model, dim, size, composer);
    if (composer.OneIn(4)) piece.weighting.mask = composer.CountsFor(piece.input);
    if (weighted != composer.Rarely()) piece.weighting.weights = composer.CountsFor(piece.input);
    if (!segments) continue;
    const int64_t count = composer.Size();
    piece.segments = {composer.Index({size}, count), count, LeafDims{{dim}}};
  }
  return pieces;
}

core::Tiling ComposeTiling(Composer& composer) {
  if (composer.OneIn(8)) return {};
  return {.tile_elements = composer.Pick({4, 7, 16, 64, 1000}),
          .min_run = composer.Pick({2, 1, 4})};
}

std::vector<std::string> ComposerSeeds(size_t count) {
  std::mt19937 random(1);
  std::vector<std::string> seeds(count, std::string(300, '\0'));
  for (std::string& seed : seeds) {
    // A zero picks what is plain and valid.
    for (char& byte : seed) byte = static_cast<char>(random() % 3 == 0 ? 0 : random());
  }
  return seeds;
}

}  // namespace tdreduce::fuzz
