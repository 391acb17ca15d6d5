#include "client/cpp/cutting/long_sweeps.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "client/cpp/cutting/folds.h"
#include "engine/stats/compensated.h"
#include "engine/stats/softmax.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// For each element of `shape`, its index in a tensor of shape `from` that is broadcast to it.
std::vector<int32_t> BroadcastIndices(const Shape& from, const Shape& shape) {
  std::vector<int32_t> indices = {0};
  indices.reserve(ElementsOf(shape));
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0; stride *= from[dim]) {
    const size_t inner = indices.size();
    for (int64_t i = 1; i < shape[dim]; ++i) {
      const auto offset = static_cast<int32_t>(from[dim] == 1 ? 0 : i * stride);
      for (size_t k = 0; k < inner; ++k) indices.push_back(indices[k] + offset);
    }
  }
  return indices;
}

const Tensor& OnlyLeaf(const Value& dict) {
  return std::get<Tensor>(std::get<TensorDict>(dict).entries.front().value);
}

// A box of the input, and room for its results.
class Piece {
 public:
  absl::Status Read(const Part& part, const Box& box, const Reduction& reduction, DType result) {
    skip_nan_ = reduction.skip_nan;
    fill_ = reduction.fill_value;
    TDREDUCE_RETURN_IF_ERROR(message_.Add(0, 0, part, box));
    input_ = OnlyLeaf(message_.input());
    if (const std::optional<Value>& mask = message_.weighting().mask) {
      mask_ = static_cast<const uint8_t*>(OnlyLeaf(*mask).data);
      mask_indices_ = BroadcastIndices(OnlyLeaf(*mask).shape, input_.shape);
    }
    output_ = {result, box.shape};
    TDREDUCE_ASSIGN_OR_RETURN(results_, Allocate(output_, *message_.owners()));
    return absl::OkStatus();
  }

  const Message& message() const { return message_; }
  const void* results() const { return results_; }

  template <class T>
  T At(int64_t i) const {
    return LoadElement<T>(input_.dtype, input_.data, i);
  }
  bool Counts(int64_t i) const {
    return (mask_ == nullptr || mask_[mask_indices_[i]] != 0) &&
           !(skip_nan_ && std::isnan(At<double>(i)));
  }
  template <class T>
  void Set(int64_t i, T value) {
    StoreElement(output_.dtype, results_, i, value);
  }
  void SetEmpty(int64_t i) {
    if (status_.ok()) status_ = StoreEmpty(fill_, kNaN, output_.dtype, results_, i);
  }
  const absl::Status& status() const { return status_; }

 private:
  Message message_;
  Tensor input_;
  const uint8_t* mask_ = nullptr;
  std::vector<int32_t> mask_indices_;
  bool skip_nan_ = false;
  FillValue fill_;
  absl::Status status_;
  Tensor output_;
  char* results_ = nullptr;
};

// What each column of a running op takes from one piece into the next. `Step` is given the element
// `i` in `row` of the piece, with the op's value for the piece alone, and sets the result; with
// `last` it moves on. `Local` is that value's type.
struct FloatSum {
  using Local = double;
  Compensated sum;

  void Step(Piece& piece, int64_t i, Local local, bool last) {
    const Compensated total = sum + Compensated{local};
    piece.Set(i, total.value());
    if (last) sum = total;
  }
};

struct FloatProduct {
  using Local = double;
  double product = 1;
  bool all_finite = true;

  void Step(Piece& piece, int64_t i, Local local, bool last) {
    all_finite = all_finite && (IsFinite(piece.At<double>(i)) || !piece.Counts(i));
    // Among finite factors, a zero outweighs an overflow.
    const double total = std::isnan(product * local) && all_finite ? 0 : product * local;
    piece.Set(i, total);
    if (last) product = total;
  }
};

template <bool kMultiplies>
struct IntegerTotal {
  using Local = uint64_t;  // It wraps.
  uint64_t before = kMultiplies ? 1 : 0;

  void Step(Piece& piece, int64_t i, Local local, bool last) {
    const uint64_t total = kMultiplies ? before * local : before + local;
    piece.Set(i, static_cast<int64_t>(total));
    if (last) before = total;
  }
};

// The local value is the extremum's row in the piece, or -1. T orders the input exactly.
template <class T>
struct Extremum {
  using Local = int64_t;
  bool smallest = false;
  bool positioned = false;
  int64_t columns = 0;
  int64_t first_row = 0;
  T best = 0;
  int64_t best_row = -1;

  void Step(Piece& piece, int64_t i, Local local, bool last) {
    T value = best;
    int64_t row = best_row;
    if (local >= 0 && local <= i / columns) {
      // A NaN beats any number, and the last of equals wins.
      const T own = piece.At<T>(local * columns + i % columns);
      if (row < 0 || std::isnan(own) || (smallest ? own <= best : own >= best)) {
        value = own;
        row = first_row + local;
      }
    }
    if (positioned) {
      piece.Set(i, row);
    } else if (row < 0) {
      piece.SetEmpty(i);
    } else {
      piece.Set(i, value);
    }
    if (!last) return;
    best = value;
    best_row = row;
    first_row += i / columns + 1;
  }
};

// One task of a long sweep: a box on the dims that are kept.
class Sweep {
 public:
  Sweep(const Rpcs& rpcs, const Reduction& reduction, const Task& task, int64_t elements,
        const Tensor& result, Assembly& assembly)
      : rpcs_(rpcs),
        reduction_(reduction),
        task_(task),
        part_(task.job->parts.front()),
        elements_(elements),
        result_{result.dtype, part_.shape, result.data},
        assembly_(assembly) {}

  absl::Status Run() {
    const bool floats = IsFloat(result_.dtype);
    switch (reduction_.op) {
      case Op::kSoftmax:
      case Op::kLogSoftmax:
        return Normalize();
      case Op::kCumsum:
        return floats ? Scan(Op::kCumsum, FloatSum()) : Scan(Op::kCumsum, IntegerTotal<false>());
      case Op::kCumprod:
        return floats ? Scan(Op::kCumprod, FloatProduct())
                      : Scan(Op::kCumprod, IntegerTotal<true>());
      default: {
        const DType input = part_.input.source->dtype();
        if (IsFloat(input)) return ScanExtrema<double>();
        return input == DType::kUInt64 ? ScanExtrema<uint64_t>() : ScanExtrema<int64_t>();
      }
    }
  }

 private:
  // `fill` sets the results of each piece of the task.
  absl::Status ForEachPiece(absl::FunctionRef<absl::Status(const Box&, Piece&)> fill) const {
    const Box whole = InputBox(task_, part_);
    const Shape tile = ChooseTile(whole.shape, task_.job->reduced, elements_, elements_);
    return ForEachTile(whole, tile, [&](const Box& box) -> absl::Status {
      Piece piece;
      TDREDUCE_RETURN_IF_ERROR(piece.Read(part_, box, reduction_, result_.dtype));
      TDREDUCE_RETURN_IF_ERROR(fill(box, piece));
      TDREDUCE_RETURN_IF_ERROR(piece.status());
      Paste(piece.results(), box, result_);
      return absl::OkStatus();
    });
  }

  template <class T>
  absl::Status ScanExtrema() {
    const Op op = reduction_.op;
    const bool smallest = op == Op::kCummin || op == Op::kCumargmin;
    return Scan(smallest ? Op::kCumargmin : Op::kCumargmax,
                Extremum<T>{.smallest = smallest,
                            .positioned = op == Op::kCumargmin || op == Op::kCumargmax,
                            .columns = task_.box.elements()});
  }

  // The task's sizes before the running dim are 1, so a piece is rows of its columns.
  template <class Carry>
  absl::Status Scan(Op op, const Carry& initial) {
    using Local = typename Carry::Local;
    Reduction local = reduction_;
    local.op = op;
    local.fill_value.reset();
    local.output_dtype = std::is_same_v<Local, double> ? DType::kFloat64 : DType::kInt64;
    const int64_t columns = task_.box.elements();
    std::vector<Carry> carries(columns, initial);
    return ForEachPiece([&](const Box& box, Piece& piece) -> absl::Status {
      const Message& message = piece.message();
      TDREDUCE_ASSIGN_OR_RETURN(const Reply reply,
                                rpcs_.Reduce(message.input(), {local}, message.weighting()));
      assembly_.Count(reply.metrics);
      assembly_.Advance(message.input_bytes());
      const absl::StatusOr<const Tensor*> answer =
          internal::FindElements(reply.results.front().value, {"0.0"}, *local.output_dtype);
      const int64_t count = box.elements();
      if (!answer.ok() || (*answer)->elements() != count) return UnexpectedAnswer();
      const auto* values = static_cast<const Local*>((*answer)->data);
      for (int64_t row = 0; row < count; row += columns) {
        for (int64_t i = row; i < row + columns; ++i) {
          carries[i - row].Step(piece, i, values[i], /*last=*/row + columns == count);
        }
      }
      return absl::OkStatus();
    });
  }

  // The state of a logsumexp has each cell's largest element, and its sum of exp(x - largest).
  absl::Status Normalize() {
    Reduction total{.op = Op::kLogSumExp,
                    .axes = reduction_.axes,
                    .skip_nan = reduction_.skip_nan,
                    .output_dtype = DType::kFloat64};
    std::vector<int64_t>& dims = std::get<LeafDims>(total.axes).values;
    if (dims.front() != 0) dims.insert(dims.begin(), 0);
    TDREDUCE_ASSIGN_OR_RETURN(const Reply reply, StreamTask(rpcs_.ReturningPartials(), {total},
                                                            task_, elements_, assembly_));
    assembly_.Count(reply.metrics);
    TDREDUCE_ASSIGN_OR_RETURN(const double* const pivots, StateOf(reply, "pivot"));
    TDREDUCE_ASSIGN_OR_RETURN(const double* const sums, StateOf(reply, "sum"));
    TDREDUCE_ASSIGN_OR_RETURN(const double* const errors, StateOf(reply, "sum_error"));
    const bool logarithm = reduction_.op == Op::kLogSoftmax;
    std::vector<double> norms(task_.box.elements());
    for (size_t cell = 0; cell < norms.size(); ++cell) {
      const Softmax softmax({pivots[cell], {sums[cell], errors[cell]}});
      norms[cell] = logarithm ? softmax.log_total() : softmax.total();
      if (std::isnan(softmax.pivot())) norms[cell] = kNaN;
    }
    return ForEachPiece([&](const Box& box, Piece& piece) {
      const std::vector<int32_t> cells = BroadcastIndices(task_.box.shape, box.shape);
      for (int64_t i = 0; i < std::ssize(cells); ++i) {
        const double shifted = piece.At<double>(i) - pivots[cells[i]];
        if (!piece.Counts(i)) {
          piece.Set(i, logarithm ? -kInfinity : 0.0);
        } else {
          piece.Set(i, logarithm ? shifted - norms[cells[i]] : std::exp(shifted) / norms[cells[i]]);
        }
      }
      return rpcs_.CheckDeadline();
    });
  }

  absl::StatusOr<const double*> StateOf(const Reply& reply, std::string_view name) const {
    for (const PartialState& state : reply.partial->contents.states) {
      const auto found = std::ranges::find(state.tensors, name, &NamedTensor::name);
      if (found != state.tensors.end() && found->tensor.dtype == DType::kFloat64 &&
          found->tensor.elements() == task_.box.elements()) {
        return static_cast<const double*>(found->tensor.data);
      }
    }
    return UnexpectedAnswer();
  }

  const Rpcs& rpcs_;
  const Reduction& reduction_;
  const Task& task_;
  const Part& part_;
  const int64_t elements_;
  const Tensor result_;
  Assembly& assembly_;
};

}  // namespace

absl::Status RunLongSweep(const Rpcs& rpcs, const Budget& budget, const Reduction& reduction,
                          const Job& job, const Tensor& result, Assembly& assembly) {
  const Part& part = job.parts.front();
  const int64_t elements = budget.chunk / std::max<int64_t>(part.bytes_per_element(), 8);
  Shape tile = ChooseTile(part.shape, job.reduced, elements, budget.chunk / kHeldStateBytes);
  Shape cells = part.shape;
  for (size_t dim = 0; dim < cells.size(); ++dim) {
    if (HasDim(job.reduced, dim)) cells[dim] = 1;
    if (static_cast<int>(dim) < std::countr_zero(job.reduced)) tile[dim] = 1;
  }
  return ForEachTile(Box::Whole(cells), tile, [&](const Box& box) {
    const Task task{&job, box};
    return Sweep(rpcs, reduction, task, elements, result, assembly).Run();
  });
}

}  // namespace sdk
}  // namespace tdreduce
