#include "engine/local/calls.h"

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <iterator>
#include <utility>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "engine/core/call.h"
#include "engine/core/merge.h"
#include "engine/core/refusals.h"
#include "engine/core/request_checks.h"
#include "engine/core/resident.h"
#include "engine/core/stream.h"
#include "engine/local/call_memory.h"
#include "engine/support/lent_threads.h"
#include "engine/support/status.h"

namespace tdreduce::local {
namespace {

// The caller may flush denormals or round in another way, as after torch.set_flush_denormal. This
// sets the default environment while it exists. The runtime's threads are started within its scope,
// and so inherit the default too.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_;
};

// What every call does around the core.
class Call {
 public:
  Call(const std::shared_ptr<Runtime>& runtime, const CallOptions& options)
      : runtime_(*runtime),
        options_(options),
        memory_(runtime, [this] { return Poll(); }),
        context_{runtime->engine(),
                 memory_,
                 options_.cancellation != nullptr ? *options_.cancellation : never_cancelled_,
                 runtime->max_memory_bytes(),
                 options.device == Device::kAuto ? runtime->device() : options.device,
                 options.validate_only} {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  core::Context& context() { return context_; }

  absl::Status CheckTensors(const core::Request& request, const core::Source* source) const {
    return core::CheckTensors(request, source == nullptr && !options_.validate_only);
  }

  // Has the work that follows read the source's resident tensors in place, if it can.
  absl::Status UseGpuOf(const core::Source* source) {
    context_.gpu = nullptr;
    const std::optional<int> ordinal = source != nullptr ? source->gpu() : std::nullopt;
    if (!ordinal || options_.validate_only || context_.device == Device::kCpu) {
      return absl::OkStatus();
    }
    const absl::StatusOr<Engine*> gpu = runtime_.OpenGpu(*ordinal);
    if (!gpu.ok()) return core::FallsBack(gpu.status(), context_) ? absl::OkStatus() : gpu.status();
    context_.gpu = *gpu;
    return absl::OkStatus();
  }

  // Does one piece of the work, which counts as computing, and frees what was held for it.
  template <class Work>
  auto Piece(Work work) -> decltype(work()) {
    TDREDUCE_RETURN_IF_ERROR(Poll());
    const absl::Cleanup end = [this, start = std::chrono::steady_clock::now()] {
      busy_ += std::chrono::steady_clock::now() - start;
      memory_.EndPiece();
    };
    const DefaultFloatEnvironment environment;
    const LentThreads lent(context_.engine.thread_pool());
    return work();
  }

  absl::StatusOr<Answer> Conclude(absl::StatusOr<core::Outcome> outcome) {
    if (!outcome.ok()) return std::move(outcome).status();
    Timings& timings = context_.report.timings;
    if (!options_.validate_only) {
      timings.compute_seconds =
          std::max(timings.compute_seconds, busy_.count() - timings.transfer_seconds);
    }
    return Answer{.results = std::move(outcome->results),
                  .partial = std::move(outcome->partial),
                  .report = context_.report,
                  .input_bytes = context_.input_bytes,
                  .output_bytes = outcome->output_bytes,
                  .memory = memory_.TakeBlocks()};
  }

 private:
  absl::Status Poll() const {
    if (options_.poll) TDREDUCE_RETURN_IF_ERROR(options_.poll());
    return context_.cancellation.Check();
  }

  Runtime& runtime_;  // The call's memory keeps it alive.
  const CallOptions options_;
  const Cancellation never_cancelled_;
  CallMemory memory_;
  core::Context context_;
  std::chrono::duration<double> busy_{};
};

class StreamCall final : public Stream {
 public:
  StreamCall(const std::shared_ptr<Runtime>& runtime, const CallOptions& options)
      : call_(runtime, options) {}

  absl::Status Start(std::vector<Reduction> reductions, bool return_partial) {
    TDREDUCE_ASSIGN_OR_RETURN(reducer_, core::StreamReducer::Make(std::move(reductions),
                                                                  return_partial, call_.context()));
    return absl::OkStatus();
  }

  absl::Status Add(Value chunk, Weighting weighting, core::Source* source) override {
    core::Request request = core::ReduceRequest{std::move(chunk), std::move(weighting)};
    const absl::Status status = call_.Piece([&] {
      TDREDUCE_RETURN_IF_ERROR(call_.CheckTensors(request, source));
      TDREDUCE_RETURN_IF_ERROR(call_.UseGpuOf(source));
      auto& checked = std::get<core::ReduceRequest>(request);
      return reducer_->Add(std::move(checked.input), std::move(checked.weighting), source);
    });
    call_.context().gpu = nullptr;
    const int64_t number = chunks_++;
    return status.ok() ? status : Explained(Within(absl::StrCat("chunk ", number), status));
  }

  absl::StatusOr<Answer> Finish(core::Sink* sink) override {
    absl::StatusOr<core::Outcome> outcome = call_.Piece([&] { return reducer_->Finish(sink); });
    TDREDUCE_RETURN_IF_ERROR(Explained(outcome.status()));
    return call_.Conclude(std::move(outcome));
  }

 private:
  absl::Status Explained(const absl::Status& status) const {
    return core::BlameQuantiles(status, reducer_->held_bytes());
  }

  Call call_;
  std::unique_ptr<core::StreamReducer> reducer_;
  int64_t chunks_ = 0;
};

class MergeCall final : public Merge {
 public:
  MergeCall(const std::shared_ptr<Runtime>& runtime, int64_t dim, std::vector<Reduction> reductions,
            bool return_partial, const CallOptions& options)
      : call_(runtime, options),
        merger_(dim, std::move(reductions), return_partial, call_.context()) {}

  absl::Status Add(const Partial& partial) override {
    const absl::Status status = core::CheckTensors(partial, !call_.context().validate_only);
    const int64_t number = partials_++;
    if (!status.ok()) return WithinPartial(number, status);
    return call_.Piece([&] { return merger_.Add(partial); });
  }

  absl::StatusOr<Answer> Finish(core::Sink* sink) override {
    return call_.Conclude(call_.Piece([&] { return merger_.Finish(sink); }));
  }

 private:
  Call call_;
  core::Merger merger_;
  int64_t partials_ = 0;
};

absl::StatusOr<Answer> ComputeIn(Call& call, core::Request request, core::Source* source,
                                 core::Sink* sink, const CallOptions& options) {
  TDREDUCE_RETURN_IF_ERROR(call.CheckTensors(request, source));
  std::optional<core::ReduceRequest> to_lay_out;
  if (const auto* reduce = std::get_if<core::ReduceRequest>(&request);
      reduce != nullptr && options.validate_only && options.return_layouts) {
    to_lay_out = *reduce;
  }
  std::optional<int64_t> outputs;
  if (const auto* graph = std::get_if<Graph>(&request)) outputs = std::ssize(graph->outputs);

  TDREDUCE_ASSIGN_OR_RETURN(Answer answer, call.Conclude(call.Piece([&] {
    return core::Compute(std::move(request), source, sink, call.context());
  })));
  if (outputs) {
    const auto first_gradient = answer.results.begin() + *outputs;
    std::move(first_gradient, answer.results.end(), std::back_inserter(answer.gradients));
    answer.results.erase(first_gradient, answer.results.end());
  }
  if (to_lay_out) {
    const Reserve reserve = [&](int64_t bytes) {
      return call.context().host.Reserve(bytes, Lifetime::kPiece);
    };
    TDREDUCE_ASSIGN_OR_RETURN(answer.layouts, core::LayoutsOf(*to_lay_out, reserve));
  }
  return answer;
}

}  // namespace

absl::StatusOr<Answer> Compute(const std::shared_ptr<Runtime>& runtime, core::Request request,
                               core::Source* source, core::Sink* sink, const CallOptions& options) {
  std::optional<Call> call(std::in_place, runtime, options);
  TDREDUCE_RETURN_IF_ERROR(call->UseGpuOf(source));
  if (call->context().gpu == nullptr) {
    TDREDUCE_RETURN_IF_ERROR(runtime->CheckDevice(options.device));
    return ComputeIn(*call, std::move(request), source, sink, options);
  }
  absl::StatusOr<Answer> answer = ComputeIn(*call, request, source, sink, options);
  if (!core::FallsBack(answer.status(), call->context())) return answer;

  Report failed = std::move(call->context().report);
  core::Context& context = call.emplace(runtime, options).context();
  context.device = Device::kCpu;
  context.report.fallback_reason = failed.fallback_reason;
  context.report.fallback_detail = std::move(failed.fallback_detail);
  return ComputeIn(*call, std::move(request), source, sink, options);
}

absl::StatusOr<std::unique_ptr<Stream>> Stream::Open(const std::shared_ptr<Runtime>& runtime,
                                                     std::vector<Reduction> reductions,
                                                     bool return_partial,
                                                     const CallOptions& options) {
  TDREDUCE_RETURN_IF_ERROR(runtime->CheckDevice(options.device));
  auto stream = std::make_unique<StreamCall>(runtime, options);
  TDREDUCE_RETURN_IF_ERROR(stream->Start(std::move(reductions), return_partial));
  return stream;
}

absl::StatusOr<std::unique_ptr<Merge>> Merge::Open(const std::shared_ptr<Runtime>& runtime,
                                                   int64_t dim, std::vector<Reduction> reductions,
                                                   bool return_partial,
                                                   const CallOptions& options) {
  TDREDUCE_RETURN_IF_ERROR(runtime->CheckDevice(options.device));
  return std::make_unique<MergeCall>(runtime, dim, std::move(reductions), return_partial, options);
}

}  // namespace tdreduce::local
