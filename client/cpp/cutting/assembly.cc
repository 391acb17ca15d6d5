#include "client/cpp/cutting/assembly.h"

#include <algorithm>
#include <cstring>

#include "engine/plan/axes.h"
#include "engine/plan/recipe.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// The one tensor of a state that is for all its cells.
constexpr std::string_view kWeightExponent = "weight_exponent";

std::string KeyOf(size_t job, size_t part) { return absl::StrCat(job, ".", part); }

// `whole` holds one or more tensors of the job's `result_shape`, as for a list of quantiles.
absl::Status PasteEach(const Tensor& piece, const Task& task, const Tensor& whole) {
  const int64_t cells = ElementsOf(task.job->result_shape);
  const int64_t copies = cells > 0 ? whole.elements() / cells : 0;
  if (piece.dtype != whole.dtype || piece.elements() != copies * task.box.elements()) {
    return UnexpectedAnswer();
  }
  Tensor view{whole.dtype, task.job->result_shape, whole.data};
  Box box = task.box;
  view.shape.insert(view.shape.begin(), copies);
  box.shape.insert(box.shape.begin(), copies);
  box.start.insert(box.start.begin(), 0);
  Paste(piece.data, box, view);
  return absl::OkStatus();
}

}  // namespace

absl::Status UnexpectedAnswer() {
  return absl::InternalError("the server's answer for a piece of the input does not fit it");
}

absl::Status StoreEmpty(const FillValue& fill, double own, DType dtype, void* elements, int64_t i) {
  if (fill.is_integer() && !IsFloat(dtype)) {
    StoreElement(dtype, elements, i, static_cast<int64_t>(fill.bits()));
  } else if (IsFloat(dtype) || (own == -1 && IsSignedInteger(dtype))) {
    StoreElement(dtype, elements, i, fill.value_or(own));
  } else {
    return MissingFillError(dtype);
  }
  return absl::OkStatus();
}

absl::Status Message::Add(size_t j, size_t i, const Part& part, const Box& box,
                          std::optional<size_t> row_dim) {
  const auto add = [&](const Operand& operand, Value& dict) -> absl::Status {
    TDREDUCE_ASSIGN_OR_RETURN(Tensor tensor, operand.Read(box, *owners_));
    const int64_t rows = row_dim ? std::exchange(tensor.shape[*row_dim], 1) : 1;
    tensor.shape.insert(tensor.shape.begin(), rows);
    std::get<TensorDict>(dict).entries.push_back({KeyOf(j, i), std::move(tensor)});
    return absl::OkStatus();
  };
  const auto add_if_given = [&](const Operand& operand, std::optional<Value>& dict) {
    if (operand.source == nullptr) return absl::OkStatus();
    return add(operand, dict ? *dict : dict.emplace(std::in_place_type<TensorDict>));
  };
  input_bytes_ += box.elements() * SizeOf(part.input.source->dtype());
  TDREDUCE_RETURN_IF_ERROR(add(part.input, input_));
  TDREDUCE_RETURN_IF_ERROR(add_if_given(part.mask, weighting_.mask));
  return add_if_given(part.weights, weighting_.weights);
}

Assembly::Assembly(const InputTree& tree, Reply& reply, Owners& owners, Progress progress,
                   int64_t total_bytes)
    : tree_(tree),
      reply_(reply),
      owners_(owners),
      progress_(std::move(progress)),
      total_bytes_(total_bytes) {
  Advance(0);
}

absl::Status Assembly::Fill(const Reply& piece, const std::vector<Reduction>& reductions,
                            std::span<const Task> tasks, bool segmented) {
  Count(piece.metrics);
  if (reply_.partial) {
    std::map<KeyPath, std::pair<const Task*, const Part*>> places;
    for (size_t j = 0; j < tasks.size(); ++j) {
      const std::vector<Part>& parts = tasks[j].job->parts;
      for (size_t i = 0; i < parts.size(); ++i) places[{KeyOf(j, i)}] = {&tasks[j], &parts[i]};
    }
    for (const PartialState& state : piece.partial->contents.states) {
      const auto place = places.find(state.leaf);
      if (place == places.end()) return UnexpectedAnswer();
      TDREDUCE_RETURN_IF_ERROR(
          FillState(state, *place->second.first, *place->second.second, segmented));
    }
    return absl::OkStatus();
  }
  for (size_t r = 0; r < reductions.size(); ++r) {
    const auto* dict = std::get_if<TensorDict>(&piece.results[r].value);
    if (dict == nullptr || dict->entries.size() != tasks.size()) return UnexpectedAnswer();
    for (size_t j = 0; j < tasks.size(); ++j) {
      const auto* tensor = std::get_if<Tensor>(&dict->entries[j].value);
      if (tensor == nullptr) return UnexpectedAnswer();
      TDREDUCE_RETURN_IF_ERROR(PasteEach(*tensor, tasks[j], *tasks[j].job->results[r]));
    }
  }
  return absl::OkStatus();
}

absl::Status Assembly::FillState(const PartialState& state, const Task& task, const Part& part,
                                 bool segmented) {
  std::vector<PartialState>& states = reply_.partial->contents.states;
  const auto [known, is_new] =
      state_at_.try_emplace({state.reduction, part.node, state.kind}, states.size());
  if (is_new) states.emplace_back(state).leaf = PathOf(tree_, part.node);
  std::vector<NamedTensor>& wholes = states[known->second].tensors;
  if (!std::ranges::equal(wholes, state.tensors, {}, &NamedTensor::name, &NamedTensor::name)) {
    return UnexpectedAnswer();
  }
  const Job& job = *task.job;
  for (size_t i = 0; i < wholes.size(); ++i) {
    Tensor& whole = wholes[i].tensor;
    const Tensor& piece = state.tensors[i].tensor;
    const bool per_cell = wholes[i].name != kWeightExponent;
    if (is_new) {
      if (per_cell) whole.shape = DropDims(job.result_shape, segmented ? 0 : job.reduced);
      TDREDUCE_ASSIGN_OR_RETURN(char* const elements, Allocate(whole, owners_));
      if (!per_cell) std::memcpy(elements, piece.data, whole.bytes());
    }
    if (per_cell) {
      TDREDUCE_RETURN_IF_ERROR(PasteEach(piece, task, whole));
    } else if (piece.bytes() != whole.bytes() ||
               std::memcmp(piece.data, whole.data, whole.bytes()) != 0) {
      return TooLarge("so large a partial result needs weights of one scale, between 1e-9 and 1e9");
    }
  }
  return absl::OkStatus();
}

void Assembly::Count(const Metrics& metrics) {
  Metrics& total = reply_.metrics;
  if (!std::exchange(counted_, true)) {
    total = {.input_bytes = total.input_bytes, .output_bytes = total.output_bytes};
  }
  if (metrics.device == Device::kCuda) total.device = Device::kCuda;
  if (total.fallback_reason == FallbackReason::kNone) {
    total.fallback_reason = metrics.fallback_reason;
    total.fallback_detail = metrics.fallback_detail;
  }
  total.workspace_bytes = std::max(total.workspace_bytes, metrics.workspace_bytes);
  total.queue_seconds += metrics.queue_seconds;
  total.decode_seconds += metrics.decode_seconds;
  total.transfer_seconds += metrics.transfer_seconds;
  total.compute_seconds += metrics.compute_seconds;
}

void Assembly::Advance(int64_t bytes) {
  sent_bytes_ += bytes;
  if (progress_) progress_(sent_bytes_, total_bytes_);
}

std::string Assembly::Describe(const Job& job) const {
  return tree_.Describe(job.parts.front().node) + (job.parts.size() > 1 ? " and others" : "");
}

}  // namespace sdk
}  // namespace tdreduce
