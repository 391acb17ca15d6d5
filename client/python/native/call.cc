#include "client/python/native/call.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <memory>
#include <utility>

#include "client/python/native/arrays.h"
#include "client/python/native/fields.h"
#include "client/python/native/results.h"
#include "engine/device_memory.h"
#include "engine/local/calls.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"

namespace tdreduce::python {
namespace {

using Access = Arrays::Access;

// A longer timeout could overflow the clock.
constexpr double kMaxTimeoutSeconds = 1e9;

class Runtime {
 public:
  Runtime(int threads, int64_t max_memory_bytes, nb::handle device) {
    const local::Options options{threads, max_memory_bytes, FromPython<Device>(device)};
    RunWithoutGil([&] {
      TDREDUCE_ASSIGN_OR_RETURN(runtime_, local::Runtime::Make(options));
      return absl::OkStatus();
    });
  }

  const std::shared_ptr<local::Runtime>& get() const { return runtime_; }

  uintptr_t OpenGpu(int ordinal) const {
    uintptr_t stream = 0;
    RunWithoutGil([&] {
      TDREDUCE_ASSIGN_OR_RETURN(Engine* const engine, runtime_->OpenGpu(ordinal));
      stream = engine->device_memory().handshake_stream();
      return absl::OkStatus();
    });
    return stream;
  }

  nb::list Devices() const {
    nb::list devices;
    for (const DeviceInfo& info : runtime_->engine().Describe()) {
      const nb::dict device;
      device["device"] = DeviceName(info.device);
      device["name"] = ToPython(info.name);
      device["healthy"] = info.health.ok();
      device["problem"] = ToPython(std::string(info.health.message()));
      device["threads"] = info.threads;
      device["memory_bytes"] = info.memory_bytes;
      devices.append(device);
    }
    return devices;
  }

  nb::dict Limits() const {
    nb::dict limits;
    limits["max_memory_bytes"] = runtime_->max_memory_bytes();
    limits["max_entries"] = kMaxEntries;
    limits["max_result_entries"] = kMaxResultEntries;
    limits["max_depth"] = kMaxDepth;
    limits["max_rank"] = kMaxRank;
    limits["max_key_bytes"] = kMaxKeyBytes;
    limits["max_reductions"] = kMaxReductions;
    limits["max_quantiles"] = kMaxQuantiles;
    limits["max_nodes"] = kMaxNodes;
    return limits;
  }

 private:
  std::shared_ptr<local::Runtime> runtime_;
};

const char* NameOf(FallbackReason reason) {
  switch (reason) {
    case FallbackReason::kNone:
      break;
    case FallbackReason::kOutOfMemory:
      return "out_of_memory";
    case FallbackReason::kDeviceFault:
      return "device_fault";
    case FallbackReason::kDeviceUnhealthy:
      return "device_unhealthy";
  }
  return "";
}

nb::tuple MetricsOf(const local::Answer& answer) {
  const Report& report = answer.report;
  return nb::make_tuple(DeviceName(report.device), NameOf(report.fallback_reason),
                        ToPython(report.fallback_detail), answer.input_bytes, answer.output_bytes,
                        report.workspace.host_bytes + report.workspace.device_bytes,
                        report.timings.transfer_seconds, report.timings.compute_seconds);
}

template <class DimSets>
nb::list DimsToPython(const DimSets& sets) {
  nb::list lists;
  for (DimSet set : sets) {
    Shape dims;
    for (; set != 0; set &= set - 1) dims.push_back(std::countr_zero(set));
    lists.append(ToPython(dims));
  }
  return lists;
}

nb::tuple PartialToPython(const Partial& partial) {
  const auto copy = [](const Tensor& tensor) { return nb::bytes(tensor.data, tensor.bytes()); };
  nb::list states;
  for (const PartialState& state : partial.states) {
    nb::list tensors;
    for (const auto& [name, tensor] : state.tensors) {
      tensors.append(nb::make_tuple(ToPython(name), ValueToPython(tensor, copy)));
    }
    states.append(nb::make_tuple(ToPython(state.reduction), ToPython(state.leaf),
                                 static_cast<int>(state.kind), tensors));
  }
  return nb::make_tuple(ToPython(partial.reductions),
                        ValueToPython(partial.input, [](const Tensor&) { return nb::none(); }),
                        partial.weighted, ToPython(partial.segments), states);
}

Partial PartialFromPython(const nb::tuple& parts, Arrays& arrays) {
  Partial partial{.reductions = FromPython<std::vector<Reduction>>(parts[0]),
                  .input = arrays.Add(parts[1], Access::kInPlace),
                  .weighted = nb::cast<bool>(parts[2]),
                  .segments = FromPython<std::optional<PartialSegments>>(parts[3])};
  for (const nb::handle state : nb::cast<nb::list>(parts[4])) {
    PartialState& added = partial.states.emplace_back(
        PartialState{std::string(TextOf(state[0])), FromPython<KeyPath>(state[1]),
                     static_cast<StateKind>(nb::cast<uint8_t>(state[2]))});
    for (const nb::handle named : nb::cast<nb::list>(state[3])) {
      added.tensors.push_back(
          {std::string(TextOf(named[0])), arrays.AddTensor(named[1], Access::kInPlace)});
    }
  }
  return partial;
}

nb::tuple AnswerToPython(const local::Answer& answer, ResultSink& sink) {
  nb::list layouts;
  for (const auto& [mask, weights, reduced, reset] : answer.layouts) {
    layouts.append(nb::make_tuple(DimsToPython(mask), DimsToPython(weights), DimsToPython(reduced),
                                  DimsToPython(reset)));
  }
  const nb::dict results = sink.Take(answer.results);
  const nb::dict gradients = sink.Take(answer.gradients);
  const nb::object partial =
      answer.partial ? nb::object(PartialToPython(*answer.partial)) : nb::none();
  return nb::make_tuple(MetricsOf(answer), results, gradients, partial, layouts);
}

core::ReduceRequest ReadSamples(const nb::tuple& samples, Arrays& arrays) {
  core::ReduceRequest request{arrays.Add(samples[0], Access::kInPlace)};
  if (!samples[1].is_none()) request.weighting.mask = arrays.Add(samples[1], Access::kInPlace);
  if (!samples[2].is_none()) request.weighting.weights = arrays.Add(samples[2], Access::kByCopy);
  if (!samples[3].is_none()) request.weighting.reset = arrays.Add(samples[3], Access::kInPlace);
  return request;
}

// One thread at a time may use it, but any may cancel it.
class Call {
 public:
  Call(const Runtime& runtime, nb::handle device, bool validate_only, bool return_layouts,
       double timeout)
      : runtime_(runtime.get()),
        cancellation_(std::make_shared<Cancellation>(DeadlineAfter(timeout))),
        options_{FromPython<Device>(device), validate_only, return_layouts, cancellation_,
                 PollSignals} {}

  void Cancel() { cancellation_->Cancel(); }
  void AllocateWith(nb::object allocate) { allocate_ = std::move(allocate); }

  nb::tuple Reduce(const nb::tuple& samples, nb::handle reductions, bool return_partial,
                   nb::handle index, nb::handle segments, const nb::list& out,
                   nb::handle read_box) {
    Arrays arrays(read_box, options_.validate_only);
    core::ReduceRequest request = ReadSamples(samples, arrays);
    request.reductions = FromPython<std::vector<Reduction>>(reductions);
    request.return_partial = return_partial;
    if (!index.is_none()) {
      request.segments = FromPython<Segments>(segments);
      // Only the numbers of segments are trusted after they are checked.
      const bool is_trusted = request.segments->index_kind == IndexKind::kSegments;
      request.segments->index =
          arrays.AddTensor(index, is_trusted ? Access::kByCopy : Access::kInPlace);
    }
    Arrays out_arrays({}, /*is_lazy=*/true);  // A copy of one would be no place for results.
    std::vector<Value> destinations;
    for (const nb::handle value : out) {
      ForEachLeaf(destinations.emplace_back(out_arrays.Add(value, Access::kInPlace)),
                  [&](Tensor& leaf) { leaf.data = arrays.Overlaps(leaf) ? nullptr : leaf.data; });
    }
    return Compute(std::move(request), arrays, ResultSink(std::move(destinations), out));
  }

  nb::tuple ScatterReduce(nb::handle input, nb::handle index, nb::handle src, nb::handle fields,
                          nb::handle read_box) {
    Arrays arrays(read_box, options_.validate_only);
    core::ScatterRequest request{arrays.Add(input, Access::kInPlace), FromPython<Scatter>(fields)};
    request.scatter.index = arrays.AddTensor(index, Access::kByCopy);
    request.src = arrays.Add(src, Access::kInPlace);
    return Compute(std::move(request), arrays, ResultSink());
  }

  nb::tuple Evaluate(const nb::list& inputs, nb::handle nodes, nb::handle outputs,
                     nb::handle backward, nb::handle read_box) {
    Arrays arrays(read_box, options_.validate_only);
    Graph graph{.nodes = FromPython<std::vector<Node>>(nodes),
                .outputs = FromPython<std::vector<std::string>>(outputs),
                .backward = FromPython<std::optional<Backward>>(backward)};
    for (const nb::handle input : inputs) {
      const Access access = nb::cast<bool>(input[2]) ? Access::kByCopy : Access::kInPlace;
      graph.inputs.push_back({std::string(TextOf(input[0])), arrays.Add(input[1], access)});
    }
    return Compute(std::move(graph), arrays, ResultSink());
  }

  void StartStream(nb::handle reductions, bool return_partial) {
    stream_ = Checked(local::Stream::Open(runtime_, FromPython<std::vector<Reduction>>(reductions),
                                          return_partial, options_));
  }

  void AddChunk(const nb::tuple& samples, nb::handle read_box) {
    Arrays arrays(read_box, options_.validate_only);
    core::ReduceRequest chunk = ReadSamples(samples, arrays);
    RunWithoutGil([&] {
      return stream_->Add(std::move(chunk.input), std::move(chunk.weighting), arrays.source());
    });
  }

  void StartMerge(int64_t dim, nb::handle reductions, bool return_partial) {
    merge_ = Checked(local::Merge::Open(
        runtime_, dim, FromPython<std::vector<Reduction>>(reductions), return_partial, options_));
  }

  void AddPartial(const nb::tuple& parts) {
    Arrays arrays;
    const Partial partial = PartialFromPython(parts, arrays);
    RunWithoutGil([&] { return merge_->Add(partial); });
  }

  nb::tuple Finish() {
    ResultSink sink;
    return Answer(sink, [&] {
      return stream_ ? stream_->Finish(IfComputed(sink)) : merge_->Finish(IfComputed(sink));
    });
  }

 private:
  static Cancellation::Clock::time_point DeadlineAfter(double seconds) {
    using Clock = Cancellation::Clock;
    if (seconds > kMaxTimeoutSeconds) return Clock::time_point::max();
    return Clock::now() +
           std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  }

  core::Sink* IfComputed(ResultSink& sink) const {
    return options_.validate_only ? nullptr : &sink;
  }

  static nb::tuple Answer(ResultSink& sink,
                          absl::FunctionRef<absl::StatusOr<local::Answer>()> run) {
    local::Answer answer;
    RunWithoutGil([&] {
      TDREDUCE_ASSIGN_OR_RETURN(answer, run());
      return absl::OkStatus();
    });
    return AnswerToPython(answer, sink);
  }

  nb::tuple Compute(core::Request request, Arrays& arrays, ResultSink sink) const {
    sink.AllocateOnGpuWith(allocate_);
    return Answer(sink, [&] {
      return local::Compute(runtime_, std::move(request), arrays.source(), IfComputed(sink),
                            options_);
    });
  }

  const std::shared_ptr<local::Runtime> runtime_;
  const std::shared_ptr<Cancellation> cancellation_;
  const local::CallOptions options_;
  nb::object allocate_;
  std::unique_ptr<local::Stream> stream_;
  std::unique_ptr<local::Merge> merge_;
};

}  // namespace

void DefineCalls(nb::module_& module) {
  const auto any = nb::arg();
  const auto or_none = nb::arg().none();
  nb::class_<Runtime>(module, "Runtime", nb::is_weak_referenceable())
      .def(nb::init<int, int64_t, nb::handle>(), any, any, or_none)
      .def("open_gpu", &Runtime::OpenGpu)
      .def("devices", &Runtime::Devices)
      .def("limits", &Runtime::Limits);
  nb::class_<Call>(module, "Call")
      .def(nb::init<const Runtime&, nb::handle, bool, bool, double>(), any, or_none, any, any, any)
      .def("cancel", &Call::Cancel)
      .def("allocate_with", &Call::AllocateWith)
      .def("reduce", &Call::Reduce, any, any, any, or_none, or_none, any, any)
      .def("scatter_reduce", &Call::ScatterReduce)
      .def("evaluate", &Call::Evaluate, any, any, any, or_none, any)
      .def("start_stream", &Call::StartStream)
      .def("add_chunk", &Call::AddChunk)
      .def("start_merge", &Call::StartMerge)
      .def("add_partial", &Call::AddPartial)
      .def("finish", &Call::Finish);
}

}  // namespace tdreduce::python
