#include "server/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <map>
#include <utility>

#include "server/admission/overload.h"
#include "server/admission/resident_memory.h"

namespace tdreduce::server {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using Labels = std::map<std::string, std::string>;

// By absl::StatusCode, whose numbers are gRPC's.
constexpr std::array kCodeNames = {
    "OK",       "Canceled",       "Unknown",          "InvalidArgument",   "DeadlineExceeded",
    "NotFound", "AlreadyExists",  "PermissionDenied", "ResourceExhausted", "FailedPrecondition",
    "Aborted",  "OutOfRange",     "Unimplemented",    "Internal",          "Unavailable",
    "DataLoss", "Unauthenticated"};

constexpr const char* kOverLimit = "over_limit";
constexpr const char* kUnauthenticated = "unauthenticated";

// Small calls take a fraction of a millisecond, far below the usual first bucket.
const Histogram::BucketBoundaries kSecondsBuckets = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005,
                                                     0.01,   0.025,   0.05,   0.1,   0.25,   0.5,
                                                     1,      2.5,     5,      10,    30,     60};

}  // namespace

const char* CodeName(absl::StatusCode code) { return kCodeNames.at(static_cast<size_t>(code)); }

class Metrics::Series {
 public:
  Series(const std::string& service, const std::vector<MethodLabels>& methods,
         std::function<Gauges()> read_gauges)
      : read_gauges_(std::move(read_gauges)) {
    for (const MethodLabels& method : methods) AddMethod(service, method.name, method.type);
    for (const Op op : kAllOps) {
      for (const Device device : {Device::kCpu, Device::kCuda}) {
        reductions_[{op, device}] =
            &MakeCounter("tdreduce_reductions_total", "Reductions computed.",
                         {{"op", OpName(op)}, {"device", DeviceName(device)}});
      }
    }
    for (const auto& [reason, name] : {std::pair(FallbackReason::kOutOfMemory, "out_of_memory"),
                                       {FallbackReason::kDeviceFault, "device_fault"},
                                       {FallbackReason::kDeviceUnhealthy, "device_unhealthy"}}) {
      fallbacks_[reason] =
          &MakeCounter("tdreduce_fallbacks_total", "Calls meant for the GPU that ran on the CPU.",
                       {{"reason", name}});
    }
    for (const char* reason : {kQueueFull, kQueueTimeout, kMemoryBusy, kSlowUpload, kSlowDownload,
                               kOverLimit, kUnauthenticated}) {
      rejections_[reason] =
          &MakeCounter("tdreduce_rejections_total", "Calls turned away.", {{"reason", reason}});
    }
    for (const auto& [reason, name] : {std::pair(Reset::kMemoryQuota, "memory_quota"),
                                       {Reset::kUnreadReply, "unread_reply"},
                                       {Reset::kBrokenUpload, "broken_upload"}}) {
      resets_[reason] = &MakeCounter("tdreduce_resets_total", "Calls cut off without an answer.",
                                     {{"reason", name}});
    }
    MakeGauge("tdreduce_build_info", "Always 1.", {{"version", TDREDUCE_VERSION}}).Set(1);
  }

  void CallStarted(const std::string& method) { methods_.at(method).started->Increment(); }

  void CallEnded(const std::string& method, const absl::Status& status, double seconds,
                 const CallRecord& record) {
    const Method& series = methods_.at(method);
    series.handled.at(static_cast<size_t>(status.code()))->Increment();
    series.received->Increment(static_cast<double>(record.messages_received));
    series.sent->Increment(static_cast<double>(record.messages_sent));
    series.seconds->Observe(seconds);
    read_bytes_.Increment(static_cast<double>(record.read_bytes));

    if (const auto cause = RefusalCause(status)) {
      rejections_.at(*cause)->Increment();
    } else if (absl::IsResourceExhausted(status)) {
      rejections_.at(kOverLimit)->Increment();
    } else if (absl::IsUnauthenticated(status)) {
      rejections_.at(kUnauthenticated)->Increment();
    }
    if (!record.report) return;
    const Report& report = *record.report;
    input_bytes_.Increment(static_cast<double>(record.input_bytes));
    output_bytes_.Increment(static_cast<double>(record.output_bytes));
    for (const Op op : record.ops) reductions_.at({op, report.device})->Increment();
    if (report.fallback_reason != FallbackReason::kNone) {
      fallbacks_.at(report.fallback_reason)->Increment();
    }
    queue_.Observe(record.queue_seconds);
    upload_.Observe(record.upload_seconds);
    if (record.read_bytes > 0) read_.Observe(record.read_seconds);
    decode_.Observe(record.decode_seconds);
    if (report.device == Device::kCuda) transfer_.Observe(report.timings.transfer_seconds);
    compute_.Observe(report.timings.compute_seconds);
    encode_.Observe(record.encode_seconds);
  }

  void CallReset(Reset reason) { resets_.at(reason)->Increment(); }

  std::vector<prometheus::MetricFamily> Collect() const {
    const Gauges now = read_gauges_();
    queued_.Set(static_cast<double>(now.queued_calls));
    admitted_.Set(static_cast<double>(now.admitted_calls));
    upload_bytes_.Set(static_cast<double>(now.upload_bytes));
    work_bytes_.Set(static_cast<double>(now.work_bytes));
    idle_pool_bytes_.Set(static_cast<double>(now.idle_pool_bytes));
    staging_bytes_.Set(static_cast<double>(now.staging_bytes));
    memory_limit_.Set(static_cast<double>(now.memory_limit_bytes));
    gpu_present_.Set(now.gpu_present ? 1 : 0);
    gpu_healthy_.Set(now.gpu_healthy ? 1 : 0);
    resident_.Set(static_cast<double>(ResidentBytes()));
    return registry_.Collect();
  }

 private:
  struct Method {
    Counter* started = nullptr;
    Counter* received = nullptr;
    Counter* sent = nullptr;
    Histogram* seconds = nullptr;
    std::vector<Counter*> handled;  // By code.
  };

  void AddMethod(const std::string& service, const std::string& name, const std::string& type) {
    Labels labels = {{"grpc_service", service}, {"grpc_method", name}, {"grpc_type", type}};
    Method& method = methods_[name];
    method.started = &MakeCounter("grpc_server_started_total", "Calls started.", labels);
    method.received = &MakeCounter("grpc_server_msg_received_total", "Messages received.", labels);
    method.sent = &MakeCounter("grpc_server_msg_sent_total", "Messages sent.", labels);
    method.seconds = &MakeHistogram("grpc_server_handling_seconds",
                                    "Time from a call's start to its end.", labels);
    for (const char* code : kCodeNames) {
      labels["grpc_code"] = code;
      method.handled.push_back(&MakeCounter("grpc_server_handled_total", "Calls ended.", labels));
    }
  }

  // The registry merges families of the same name.
  Counter& MakeCounter(const char* name, const char* help, const Labels& labels = {}) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry_).Add(labels);
  }
  Gauge& MakeGauge(const char* name, const char* help, const Labels& labels = {}) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(labels);
  }
  Histogram& MakeHistogram(const char* name, const char* help, const Labels& labels) {
    auto& family = prometheus::BuildHistogram().Name(name).Help(help).Register(registry_);
    return family.Add(labels, kSecondsBuckets);
  }
  Histogram& Phase(const char* phase) {
    return MakeHistogram("tdreduce_phase_seconds", "Time per phase of calls that computed.",
                         {{"phase", phase}});
  }
  Gauge& Memory(const char* use) {
    return MakeGauge("tdreduce_memory_bytes", "Memory reserved from the budget.", {{"use", use}});
  }

  const std::function<Gauges()> read_gauges_;
  prometheus::Registry registry_;
  std::map<std::string, Method> methods_;
  std::map<std::pair<Op, Device>, Counter*> reductions_;
  std::map<FallbackReason, Counter*> fallbacks_;
  std::map<std::string, Counter*> rejections_;
  std::map<Reset, Counter*> resets_;
  Counter& input_bytes_ = MakeCounter("tdreduce_input_bytes_total", "Bytes of tensors reduced.");
  Counter& output_bytes_ = MakeCounter("tdreduce_output_bytes_total", "Bytes of result tensors.");
  Counter& read_bytes_ =
      MakeCounter("tdreduce_read_bytes_total", "Bytes read from files under the data root.");
  Histogram& queue_ = Phase("queue");
  Histogram& upload_ = Phase("upload");
  Histogram& read_ = Phase("read");
  Histogram& decode_ = Phase("decode");
  Histogram& transfer_ = Phase("transfer");
  Histogram& compute_ = Phase("compute");
  Histogram& encode_ = Phase("encode");
  Gauge& queued_ = MakeGauge("tdreduce_queued_calls", "Calls waiting for memory or a thread.");
  Gauge& admitted_ = MakeGauge("tdreduce_admitted_calls", "Calls that have their memory.");
  Gauge& upload_bytes_ = Memory("uploads");
  Gauge& work_bytes_ = Memory("work");
  Gauge& idle_pool_bytes_ = Memory("idle_pool");
  Gauge& staging_bytes_ = Memory("gpu_staging");
  Gauge& memory_limit_ = MakeGauge("tdreduce_memory_limit_bytes", "The whole memory budget.");
  Gauge& gpu_present_ = MakeGauge("tdreduce_gpu_present", "1 if a GPU was found at start-up.");
  Gauge& gpu_healthy_ = MakeGauge("tdreduce_gpu_healthy", "1 if a GPU is taking work.");
  Gauge& resident_ = MakeGauge("process_resident_memory_bytes", "Resident memory of the process.");
};

Metrics::Metrics(const std::string& service, const std::vector<MethodLabels>& methods,
                 std::function<Gauges()> read_gauges)
    : series_(std::make_unique<Series>(service, methods, std::move(read_gauges))) {}

Metrics::~Metrics() = default;

std::string Metrics::Page() const {
  return prometheus::TextSerializer().Serialize(series_->Collect());
}

void Metrics::CallStarted(const std::string& method) { series_->CallStarted(method); }

void Metrics::CallEnded(const std::string& method, const absl::Status& status, double seconds,
                        const CallRecord& record) {
  series_->CallEnded(method, status, seconds, record);
}

void Metrics::CallReset(Reset reason) { series_->CallReset(reason); }

}  // namespace tdreduce::server
