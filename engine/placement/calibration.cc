#include "engine/placement/calibration.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/evaluate.h"
#include "engine/plan/plan.h"
#include "engine/support/status.h"

namespace tdreduce {
namespace {

// Probes are matrices. The largest has 16 MiB, of the order of a batch.
constexpr int64_t kProbeColumns = 64;
constexpr int64_t kMaxProbeRows = 1 << 16;
constexpr int64_t kProbeGrowth = 16;
constexpr int64_t kProbeSegments = 256;
constexpr double kLongEnoughSeconds = 4e-3;
// The first run faults in memory and loads kernels. The fastest counts.
constexpr int kProbeRuns = 3;

struct Measurement {
  Demand demand;
  double seconds = std::numeric_limits<double>::infinity();
  double kernel_seconds = std::numeric_limits<double>::infinity();
};

// Plans a program over this many rows.
using Probe = absl::FunctionRef<absl::StatusOr<Plan>(int64_t rows)>;

class Calibration {
 public:
  Calibration(Backend& cpu, Backend& gpu) : cpu_(cpu), gpu_(gpu) {
    std::minstd_rand random;
    for (float& value : values_) value = static_cast<float>(random()) * 0x1p-31F;
    for (uint8_t& label : labels_) label = static_cast<uint8_t>(random() % kProbeSegments);
  }

  absl::StatusOr<Rates> Run() {
    TDREDUCE_RETURN_IF_ERROR(MeasureLink());
    // The CPU fuses these four, so the rate flatters a statistic that runs alone. That does no
    // harm, since one alone never pays for the copy to the GPU.
    TDREDUCE_RETURN_IF_ERROR(MeasureKind(&ByKind::fold, [&](int64_t rows) {
      return Reducing(rows, {Op::kSum, Op::kVar, Op::kAmin, Op::kAmax});
    }));
    TDREDUCE_RETURN_IF_ERROR(MeasureKind(
        &ByKind::exponential, [&](int64_t rows) { return Reducing(rows, {Op::kLogSumExp}); }));
    TDREDUCE_RETURN_IF_ERROR(
        MeasureKind(&ByKind::scan, [&](int64_t rows) { return Reducing(rows, {Op::kCumsum}); }));
    TDREDUCE_RETURN_IF_ERROR(
        MeasureKind(&ByKind::select, [&](int64_t rows) { return Reducing(rows, {Op::kMedian}); }));
    TDREDUCE_RETURN_IF_ERROR(
        MeasureKind(&ByKind::segment, [&](int64_t rows) { return SegmentMeans(rows); }));
    TDREDUCE_RETURN_IF_ERROR(
        MeasureKind(&ByKind::formula, [&](int64_t rows) { return Distances(rows); }));
    return rates_;
  }

 private:
  Tensor Matrix(int64_t rows) const {
    return {DType::kFloat32, {rows, kProbeColumns}, values_.data()};
  }

  absl::StatusOr<Plan> Reducing(int64_t rows, const std::vector<Op>& ops) const {
    std::vector<Reduction> reductions;
    reductions.reserve(ops.size());
    for (const Op op : ops) reductions.push_back({.op = op, .axes = Dims{{0}}});
    return PlanReduce(Matrix(rows), reductions);
  }

  absl::StatusOr<Plan> SegmentMeans(int64_t rows) const {
    const Reduction mean{.op = Op::kMean};
    return PlanSegmentReduce(Matrix(rows), {{DType::kUInt8, {rows}, labels_.data()}}, {&mean, 1});
  }

  // The squared distances from each row to each of 8 centres.
  absl::StatusOr<Plan> Distances(int64_t rows) const {
    const Tensor points{DType::kFloat32, {rows, 1, kProbeColumns}, values_.data()};
    return PlanEvaluate(
        {.inputs = {{"points", points}, {"centres", Matrix(8)}},
         .nodes = {{"gap", nodes::Elementwise{Function::kSub, {"points", "centres"}}},
                   {"square", nodes::Elementwise{Function::kMul, {"gap", "gap"}}},
                   {"distance", nodes::Reduce{"square", {.op = Op::kSum, .axes = Dims{{2}}}}}},
         .outputs = {"distance"}});
  }

  absl::StatusOr<Measurement> Time(Backend& backend, Probe probe, int64_t rows) {
    TDREDUCE_ASSIGN_OR_RETURN(const Plan plan, probe(rows));
    Measurement best{DemandOf(plan.program)};
    for (int run = 0; run < kProbeRuns; ++run) {
      const auto start = std::chrono::steady_clock::now();
      TDREDUCE_ASSIGN_OR_RETURN(const auto executable, backend.Prepare(plan.program));
      TDREDUCE_ASSIGN_OR_RETURN(const auto workspace,
                                pool_.Allocate(executable->workspace().host_bytes));
      TDREDUCE_ASSIGN_OR_RETURN(const auto output, pool_.Allocate(plan.program.output_block_bytes));
      TDREDUCE_ASSIGN_OR_RETURN(const Timings timings,
                                executable->Run(workspace.data(), output.data(), Cancellation()));
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      best.seconds = std::min(best.seconds, elapsed.count());
      best.kernel_seconds = std::min(best.kernel_seconds, timings.compute_seconds);
    }
    return best;
  }

  absl::StatusOr<Measurement> TimeLongEnough(Backend& backend, Probe probe) {
    for (int64_t rows = kProbeGrowth;; rows *= kProbeGrowth) {
      TDREDUCE_ASSIGN_OR_RETURN(const Measurement measured, Time(backend, probe, rows));
      if (rows >= kMaxProbeRows || measured.seconds >= kLongEnoughSeconds) return measured;
    }
  }

  // A sum costs a GPU next to nothing beyond its copy.
  absl::Status MeasureLink() {
    const auto sum = [&](int64_t rows) { return Reducing(rows, {Op::kSum}); };
    TDREDUCE_ASSIGN_OR_RETURN(const Measurement least, Time(gpu_, sum, 1));
    TDREDUCE_ASSIGN_OR_RETURN(const Measurement large, TimeLongEnough(gpu_, sum));
    rates_.gpu_latency_seconds = least.seconds;
    rates_.link_bytes_per_second = static_cast<double>(large.demand.input_bytes) / large.seconds;
    return absl::OkStatus();
  }

  absl::Status MeasureKind(WorkKind kind, Probe probe) {
    TDREDUCE_ASSIGN_OR_RETURN(const Measurement cpu, TimeLongEnough(cpu_, probe));
    rates_.cpu_thread.*kind =
        cpu.demand.work.*kind / cpu.seconds / BusyThreads(cpu.demand, cpu_.Describe().threads);

    // What the copies do not explain is the kind's own, such as the grouping of rows on the host.
    TDREDUCE_ASSIGN_OR_RETURN(const Measurement gpu, TimeLongEnough(gpu_, probe));
    const Demand copies{{}, gpu.demand.input_bytes, gpu.demand.output_bytes};
    const double unexplained = gpu.seconds - GpuSeconds(copies, rates_);
    rates_.gpu.*kind = gpu.demand.work.*kind / std::max({unexplained, gpu.kernel_seconds, 1e-6});
    return absl::OkStatus();
  }

  Backend& cpu_;
  Backend& gpu_;
  std::vector<float> values_ = std::vector<float>(kMaxProbeRows * kProbeColumns);
  std::vector<uint8_t> labels_ = std::vector<uint8_t>(kMaxProbeRows);
  HostPool pool_{int64_t{64} << 20};
  Rates rates_;
};

}  // namespace

absl::StatusOr<Rates> MeasureRates(Backend& cpu, Backend& gpu) {
  return Calibration(cpu, gpu).Run();
}

}  // namespace tdreduce
