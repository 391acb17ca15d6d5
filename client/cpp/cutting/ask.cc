#include "client/cpp/cutting/ask.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cpp/cutting/folds.h"
#include "client/cpp/cutting/segments.h"
#include "client/cpp/cutting/sweeps.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// Up to here, cutting would not win back its two further round trips.
constexpr int64_t kSmallBytes = 16 << 20;

// The first is the index. Shapes need not have been checked: a bad one counts as nothing.
bool IsSmall(const Rpcs& rpcs, const Tensor* index, std::initializer_list<const Value*> values) {
  int64_t bytes = 0;
  const auto add = [&](const Tensor& tensor) {
    if (bytes <= kSmallBytes)
      bytes += CheckedElements(tensor.shape).value_or(0) * SizeOf(tensor.dtype);
  };
  if (index != nullptr) add(*index);
  for (const Value* value : values) {
    if (value != nullptr && !rpcs.options().validate_only) ForEachLeaf(*value, add);
  }
  return bytes <= kSmallBytes;
}

absl::StatusOr<Reply> SendWhole(const Rpcs& rpcs, const Value& input, const Segments* segments,
                                const std::vector<Reduction>& reductions,
                                const Weighting& weighting) {
  return segments != nullptr ? rpcs.SegmentReduce(input, *segments, reductions, weighting)
                             : rpcs.Reduce(input, reductions, weighting);
}

// With `validate_only`, reads no more than the index. That is left out if `num_segments` is given.
absl::StatusOr<Reply> LoadAndSend(const Rpcs& rpcs, const Question& question,
                                  std::optional<int64_t> num_segments = std::nullopt) {
  Owners owners;
  const auto load = [&](const LazyValue& value) {
    return rpcs.options().validate_only ? value.layout : Load(value, owners);
  };
  TDREDUCE_ASSIGN_OR_RETURN(const Value input, load(question.input));
  Weighting weighting;
  if (question.mask) {
    TDREDUCE_ASSIGN_OR_RETURN(weighting.mask, load(*question.mask));
  }
  if (question.weights) {
    TDREDUCE_ASSIGN_OR_RETURN(weighting.weights, load(*question.weights));
  }
  TensorReader* const index = question.index.get();
  if (index == nullptr) return rpcs.Reduce(input, question.reductions, weighting);
  Segments segments = question.segments;
  if (num_segments) {
    segments.index = {index->dtype(), index->shape()};
    segments.num_segments = num_segments;
  } else {
    TDREDUCE_ASSIGN_OR_RETURN(segments.index, Gather(*index, Box::Whole(index->shape()), owners));
  }
  return rpcs.SegmentReduce(input, segments, question.reductions, weighting);
}

// The server can name a bad weight only by its place in a piece.
absl::Status CheckWeights(const LazyValue& weights) {
  constexpr int64_t kBlock = 1 << 18;
  const InputTree tree(weights.layout);
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (tree[node].tensor == nullptr) continue;
    TensorReader& source = *weights.readers[tree[node].leaf];
    const Shape& shape = source.shape();
    const auto check = [&](const Box& box) -> absl::Status {
      Owners owners;
      TDREDUCE_ASSIGN_OR_RETURN(const Tensor block, Gather(source, box, owners));
      for (int64_t i = 0, count = box.elements(); i < count; ++i) {
        const auto weight = LoadElement<double>(block.dtype, block.data, i);
        if (weight >= 0 && std::isfinite(weight)) continue;
        return Invalid("weights: ", node > 0 ? tree.Describe(node) + ": " : "", "the weight at ",
                       FormatPosition(shape, BoxRuns(shape, box).Offset(0) + i), " is ", weight,
                       "; expected a finite number that is not negative");
      }
      return absl::OkStatus();
    };
    TDREDUCE_RETURN_IF_ERROR(
        ForEachTile(Box::Whole(shape), ChooseTile(shape, 0, kBlock, kBlock), check));
  }
  return absl::OkStatus();
}

absl::Status AllocateResults(const std::vector<Reduction>& reductions, Reply& reply,
                             Owners& owners) {
  if (reply.partial) reply.partial->contents.states.clear();
  // The system would promise more than it has, and the work would run for hours before it failed.
  const int64_t machine_bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  int64_t bytes = 0;
  absl::Status status;
  for (size_t i = 0; i < reply.results.size(); ++i) {
    ForEachLeaf(reply.results[i].value, [&](Tensor& tensor) {
      if (!status.ok()) return;
      bytes += tensor.bytes();
      if (bytes > machine_bytes) {
        status = TooLarge("with one of shape ", FormatShape(tensor.shape), " they take ", bytes,
                          " bytes, but the client's machine has ", machine_bytes);
        return;
      }
      const absl::StatusOr<char*> elements = Allocate(tensor, owners);
      status.Update(elements.status());
      // `all` and `any` go across leaves even if there are none, and then no job fills the result.
      if (elements.ok() && tensor.shape.empty()) {
        const double none = reductions[i].op == Op::kAll ? 1 : 0;
        StoreElement(tensor.dtype, *elements, 0, reductions[i].fill_value.value_or(none));
      }
    });
  }
  return status.ok() ? status : Within("the results", status);
}

int64_t BytesToSend(const Budget& budget, const std::vector<JobGroup>& groups) {
  int64_t bytes = 0;
  for (const JobGroup& group : groups) {
    for (const Job& job : group.jobs) {
      const int64_t passes = KeepsShape(group.reductions.front().op) ? SweepPasses(budget, job) : 1;
      for (const Part& part : job.parts) {
        bytes += passes * ElementsOf(part.shape) * SizeOf(part.input.source->dtype());
      }
    }
  }
  return bytes;
}

absl::Status RunGroup(const Rpcs& rpcs, const Budget& budget, const JobGroup& group,
                      TensorReader* index, Assembly& assembly) {
  if (index != nullptr) return RunSegments(rpcs, budget, group, *index, assembly);
  return (KeepsShape(group.reductions.front().op) ? RunSweeps : RunFolds)(rpcs, budget, group,
                                                                          assembly);
}

// The server's refusal of a piece, without the keys and numbers that only the pieces have.
absl::Status WithoutPlaces(const absl::Status& status) {
  if (!absl::IsInvalidArgument(status)) return status;
  std::vector<absl::string_view> parts = absl::StrSplit(status.message(), ": ");
  std::erase_if(parts, [](absl::string_view part) {
    return absl::StartsWith(part, "chunk ") || absl::StartsWith(part, "key \"");
  });
  return Invalid(absl::StrJoin(parts, ": "));
}

absl::StatusOr<Reply> SendInPieces(const Rpcs& rpcs, const Question& question,
                                   const Progress& progress) {
  TDREDUCE_ASSIGN_OR_RETURN(const Capabilities capabilities, rpcs.GetCapabilities());
  return AskInPieces(rpcs, question, Budget(capabilities.limits), progress);
}

}  // namespace

absl::StatusOr<Reply> AskInPieces(const Rpcs& rpcs, const Question& question, const Budget& budget,
                                  const Progress& progress) {
  TensorReader* const index = question.index.get();
  int64_t segments = 0;
  if (index != nullptr) {
    if (const auto count = CheckedElements(index->shape()); !count.ok()) {
      return Within("index", count.status());
    }
    TDREDUCE_ASSIGN_OR_RETURN(
        segments, CountSegments(*index, question.segments.num_segments, question.mask.has_value()));
  }
  TDREDUCE_ASSIGN_OR_RETURN(Reply reply, LoadAndSend(rpcs.ValidatingOnly(), question, segments));
  if (rpcs.options().validate_only) return reply;

  const auto owners = std::make_shared<Owners>();
  TDREDUCE_RETURN_IF_ERROR(AllocateResults(question.reductions, reply, *owners));
  reply.memory = owners;
  if (reply.partial) reply.partial->memory = owners;
  InputTree tree(question.input.layout);
  const Axes* const axis = index != nullptr ? &question.segments.axis : nullptr;
  Weighting weighting;
  if (question.mask) weighting.mask = question.mask->layout;
  if (question.weights) weighting.weights = question.weights->layout;
  TDREDUCE_ASSIGN_OR_RETURN(const Alignments alignments,
                            AlignWeighting(tree, weighting, {question.reductions, axis}));
  TDREDUCE_ASSIGN_OR_RETURN(
      const std::vector<JobGroup> groups,
      MakeJobs(tree, MakeParts(tree, question.input, question.mask, question.weights, alignments),
               question.reductions, axis, segments, reply));
  if (index != nullptr && question.mask) {
    TDREDUCE_RETURN_IF_ERROR(CheckKeptRows(*index, segments, groups));
  }
  Assembly assembly(tree, reply, *owners, progress, BytesToSend(budget, groups));
  for (const JobGroup& group : groups) {
    const absl::Status status = RunGroup(rpcs, budget, group, index, assembly);
    if (absl::IsInvalidArgument(status) && question.weights) {
      TDREDUCE_RETURN_IF_ERROR(CheckWeights(*question.weights));
    }
    TDREDUCE_RETURN_IF_ERROR(WithoutPlaces(status));
  }
  return reply;
}

absl::StatusOr<Reply> Ask(const Rpcs& rpcs, const Question& question, const Progress& progress) {
  const auto layout = [](const std::optional<LazyValue>& value) {
    return value ? &value->layout : nullptr;
  };
  Tensor index;
  if (question.index != nullptr) index = {question.index->dtype(), question.index->shape()};
  if (IsSmall(rpcs, &index,
              {&question.input.layout, layout(question.mask), layout(question.weights)})) {
    absl::StatusOr<Reply> reply = LoadAndSend(rpcs, question);
    if (!absl::IsResourceExhausted(reply.status())) return reply;
  }
  return SendInPieces(rpcs, question, progress);
}

absl::StatusOr<Reply> Ask(const Rpcs& rpcs, const Value& input, const Segments* segments,
                          const std::vector<Reduction>& reductions, const Weighting& weighting) {
  const Tensor* index = segments != nullptr ? &segments->index : nullptr;
  const auto given = [](const std::optional<Value>& value) { return value ? &*value : nullptr; };
  // Whether that is allowed is for the server to say.
  const bool lacks_index = index != nullptr && index->data == nullptr && !index->shape.empty() &&
                           index->shape.front() != 0 && rpcs.options().validate_only;
  if (lacks_index ||
      IsSmall(rpcs, index, {&input, given(weighting.mask), given(weighting.weights)})) {
    absl::StatusOr<Reply> reply = SendWhole(rpcs, input, segments, reductions, weighting);
    if (lacks_index || !absl::IsResourceExhausted(reply.status())) return reply;
  }
  Question question{.input = Lazy(input), .reductions = reductions};
  if (weighting.mask) question.mask = Lazy(*weighting.mask);
  if (weighting.weights) question.weights = Lazy(*weighting.weights);
  if (segments != nullptr) {
    question.index = ReaderOf(*index);
    question.segments = *segments;
  }
  return SendInPieces(rpcs, question, /*progress=*/nullptr);
}

}  // namespace sdk
}  // namespace tdreduce
