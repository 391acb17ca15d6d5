#include "tests/fuzz/pieces.h"

#include "engine/cpu/cpu_backend.h"
#include "engine/partial/answers.h"
#include "engine/partial/fold.h"
#include "engine/partial/merge.h"
#include "engine/partial/stream_accumulator.h"
#include "engine/support/status.h"
#include "tests/fuzz/fuzzer.h"

namespace tdreduce::fuzz {
namespace {

class Host : public AccumulatorHost {
 public:
  explicit Host(bool with_elements) : with_elements_(with_elements) {}

  void EndPiece() { piece_ = Blocks(); }

  bool with_elements() const override { return with_elements_; }
  const Cancellation& cancellation() const override { return cancellation_; }

  absl::Status Reserve(int64_t bytes, Lifetime /*lifetime*/) override {
    TDREDUCE_REQUIRE(bytes >= 0);
    if (bytes > budget_) return TooLarge("over the budget");
    budget_ -= bytes;
    return absl::OkStatus();
  }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override {
    TDREDUCE_RETURN_IF_ERROR(Reserve(bytes, lifetime));
    return (lifetime == Lifetime::kPiece ? piece_ : call_).Allocate(bytes);
  }

  absl::StatusOr<const std::byte*> Run(const Program& program) override {
    static const std::unique_ptr<Backend> backend = MakeCpuBackend(1);
    TDREDUCE_ASSIGN_OR_RETURN(const auto executable, backend->Prepare(program));
    if (!with_elements_) return nullptr;
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const workspace,
                              Allocate(executable->workspace().host_bytes, Lifetime::kPiece));
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const outputs,
                              Allocate(program.output_block_bytes, Lifetime::kPiece));
    RequireOk(executable->Run(workspace, outputs, cancellation_).status());
    return outputs;
  }

 private:
  const bool with_elements_;
  const Cancellation cancellation_;
  int64_t budget_ = 8 << 20;
  Blocks piece_;
  Blocks call_;
};

struct Piece {
  Value input;
  Weighting weighting;
  std::optional<Segments> segments;
};

// Mostly the keys and dtypes of `model`, with another size along `dim`.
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

std::vector<Piece> ComposePieces(int dim, bool segments, Composer& composer) {
  const Value model = composer.AnyValue(dim == 0 && composer.OneIn(2) ? Shape{2} : Shape{2, 3});
  const bool weighted = composer.OneIn(4);
  std::vector<Piece> pieces(composer.Pick({2, 1, 3, 5}));
  for (Piece& piece : pieces) {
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

void Damage(Partial& partial, Composer& composer) {
  if (composer.OneIn(8) || partial.states.empty()) {
    switch (composer.Below(5)) {
      case 0:
        partial.input = Resized(partial.input, composer.Below(3), composer.Size(), composer);
        return ForEachLeaf(partial.input, [](Tensor& leaf) { leaf.data = nullptr; });
      case 1:
        partial.weighted = !partial.weighted;
        return;
      case 2:
        partial.segments = {composer.AnyAxes(), composer.Size()};
        return;
      case 3:
        partial.reductions = composer.Reductions();
        return;
      default:
        partial.states.resize(composer.Below(4),
                              partial.states.empty() ? PartialState() : partial.states.front());
        return;
    }
  }
  PartialState& state = partial.states[composer.Below(256) % partial.states.size()];
  if (composer.Rarely()) state.kind = composer.UpTo(kLastStateKind);
  if (composer.Rarely()) state.leaf = composer.Path();
  if (composer.Rarely()) state.tensors.resize(composer.Below(8));
  if (state.tensors.empty()) return;
  Tensor& tensor = state.tensors[composer.Below(256) % state.tensors.size()].tensor;
  tensor = composer.OneIn(2) ? std::get<Tensor>(composer.Like(tensor))
                             : composer.Counts(tensor.shape, composer.Size(), tensor.dtype);
  // The codec gives every tensor its elements.
  for (NamedTensor& named : state.tensors) {
    if (named.tensor.data == nullptr) named.tensor = composer.AnyTensor(named.tensor.shape);
  }
}

absl::Status Answer(const Accumulator& accumulator, Host& host) {
  TDREDUCE_ASSIGN_OR_RETURN(const Plan plan, PlanResults(accumulator));
  if (!host.with_elements()) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(std::byte* const outputs,
                            host.Allocate(plan.program.output_block_bytes, Lifetime::kCall));
  return WriteResults(accumulator, plan, outputs);
}

absl::Status Merge(Composer& composer) {
  const int dim = composer.Below(2);
  const bool segments = composer.OneIn(4);
  const std::vector<Piece> pieces = ComposePieces(dim, segments, composer);
  std::vector<Reduction> reductions = composer.Reductions();
  for (Reduction& reduction : reductions) {
    if (segments) reduction.axes = Reduction().axes;
  }
  Host senders(composer.has_elements());
  std::vector<Partial> partials;
  for (const auto& [input, weighting, piece_segments] : pieces) {
    TDREDUCE_ASSIGN_OR_RETURN(
        const Accumulator states,
        Accumulate(input, reductions, weighting, segments ? &*piece_segments : nullptr, senders));
    TDREDUCE_ASSIGN_OR_RETURN(partials.emplace_back(), ExportPartial(states));
  }
  for (Partial& partial : partials) {
    while (composer.OneIn(3)) Damage(partial, composer);
  }

  Host host(composer.has_elements());
  const int64_t stated_dim = composer.OneIn(16) ? composer.Dim() : segments ? 0 : dim;
  TDREDUCE_ASSIGN_OR_RETURN(const Accumulator merged, MergePartials(partials, stated_dim, host));
  TDREDUCE_RETURN_IF_ERROR(Answer(merged, host));
  TDREDUCE_ASSIGN_OR_RETURN(const Partial again, ExportPartial(merged));
  return MergePartials({&again, 1}, stated_dim, host).status();
}

absl::Status ReduceStream(Composer& composer) {
  const std::vector<Piece> chunks = ComposePieces(/*dim=*/0, /*segments=*/false, composer);
  const int64_t batch_bytes = composer.Pick({1 << 20, 0, 1000});
  Host host(composer.has_elements());
  TDREDUCE_ASSIGN_OR_RETURN(StreamAccumulator stream,
                            StreamAccumulator::Make(composer.Reductions(), batch_bytes, host));
  for (const Piece& chunk : chunks) {
    TDREDUCE_RETURN_IF_ERROR(stream.Add(chunk.input, chunk.weighting));
    host.EndPiece();
  }
  TDREDUCE_ASSIGN_OR_RETURN(const Accumulator* const accumulator, stream.Finish());
  return Answer(*accumulator, host);
}

}  // namespace

void TryMergePartials(Composer& composer) {
  if (const absl::Status status = Merge(composer); !status.ok()) RequireClearRefusal(status);
}

void TryReduceStream(Composer& composer) {
  if (const absl::Status status = ReduceStream(composer); !status.ok()) RequireClearRefusal(status);
}

}  // namespace tdreduce::fuzz
