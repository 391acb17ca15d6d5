// The engine behind C functions, for engine.py. Any error ends the process.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "engine/cpu/cpu_backend.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/engine.h"
#include "engine/graph/evaluate.h"
#include "engine/plan/plan.h"
#include "tests/bench/read_memory.h"

namespace tdreduce::bench {

using std::string_literals::operator""s;

struct Session {
  explicit Session(int threads) : readers(threads), engine({}, MakeCpuBackend(threads), nullptr) {}

  cpu::Workers readers;
  Engine engine;
  Value input = TensorDict{};
  Weighting weighting;
  std::vector<Reduction> reductions;
  std::vector<Result> results;
  HostPool::Buffer block;

  std::vector<Entry>& entries() { return std::get<TensorDict>(input).entries; }

  void Run(absl::StatusOr<Plan> plan) {
    Require(plan.status());
    block = {};
    absl::StatusOr<PreparedProgram> job = engine.Prepare(plan->program, {Device::kCpu});
    Require(job.status());
    block = engine.pool().Allocate(plan->program.output_block_bytes).value();
    Require(engine.Run(*job, block.data(), Cancellation()));
    plan->BindResults(block.data());
    results = std::move(plan->results);
  }

  static void Require(const absl::Status& status) {
    if (status.ok()) return;
    std::fprintf(stderr, "%s\n", status.ToString().c_str());
    std::abort();
  }
};

extern "C" {

Session* Open(int threads) { return new Session(threads); }

void Close(Session* session) { delete session; }

void AddLeaf(Session* session, const char* dtype, const int64_t* shape, int rank, void* data) {
  const Tensor leaf{ParseDType(dtype).value(), {shape, shape + rank}, data};
  session->entries().push_back({std::to_string(session->entries().size()), leaf});
}

// Makes the last leaf the mask if it is bool, and otherwise the weights.
void WeighByLastLeaf(Session* session) {
  const Tensor leaf = std::get<Tensor>(session->entries().back().value);
  session->entries().pop_back();
  (leaf.dtype == DType::kBool ? session->weighting.mask : session->weighting.weights) = leaf;
}

void AddReduction(Session* session, const char* op, const int64_t* dims, int count, bool pooled,
                  bool skip_nan) {
  session->reductions.push_back(
      {.op = ParseOp(op).value(),
       .axes = count == 0 ? Axes(Scope::kAll) : LeafDims{{dims, dims + count}},
       .across_leaves = pooled,
       .skip_nan = skip_nan});
}

// These five plan, prepare and run, as the server does for each call.
void Reduce(Session* session) {
  session->Run(PlanReduce(session->input, session->reductions, session->weighting));
}

// Along dim 0, without self. The leaves are input, index and src.
void ScatterReduce(Session* session) {
  const std::vector<Entry>& entries = session->entries();
  const Scatter scatter{0, std::get<Tensor>(entries[1].value),
                        std::get<Tensor>(entries[2].value).shape, session->reductions[0].op, true};
  session->Run(PlanScatterReduce(entries[0].value, entries[2].value, scatter));
}

// The same question, from the same leaves.
void SegmentReduce(Session* session) {
  const std::vector<Entry>& entries = session->entries();
  Segments segments{std::get<Tensor>(entries[1].value),
                    std::get<Tensor>(entries[0].value).shape[0]};
  segments.index.shape.resize(1);
  session->Run(PlanSegmentReduce(entries[2].value, segments, session->reductions));
}

// mean((x - y)^2) of the two leaves.
void SquaredError(Session* session) {
  const std::vector<Entry>& entries = session->entries();
  session->Run(
      PlanEvaluate({.inputs = {{"x", entries[0].value}, {"y", entries[1].value}},
                    .nodes = {{"error", nodes::Elementwise{Function::kSub, {"x"s, "y"s}}},
                              {"square", nodes::Elementwise{Function::kSquare, {"error"s}}},
                              {"loss", nodes::Reduce{"square", {.op = Op::kMean}}}},
                    .outputs = {"loss"}}));
}

// With its gradient. The leaves are logits and a column of labels.
void CrossEntropy(Session* session) {
  const std::vector<Entry>& entries = session->entries();
  session->Run(PlanEvaluate(
      {.inputs = {{"logits", entries[0].value}, {"labels", entries[1].value}},
       .nodes = {{"all", nodes::Reduce{"logits", {.op = Op::kLogSoftmax, .axes = Dims{{1}}}}},
                 {"picked", nodes::Gather{"all", 1, "labels"}},
                 {"mean", nodes::Reduce{"picked", {.op = Op::kMean}}},
                 {"loss", nodes::Elementwise{Function::kNeg, {"mean"s}}}},
       .outputs = {"loss"},
       .backward = Backward{"loss", {"logits"}}}));
}

int ResultCount(Session* session) { return static_cast<int>(session->results.size()); }

// Returns the size of a result's leaves together, and copies them to `bytes` unless it is null.
int64_t CopyResult(Session* session, int number, std::byte* bytes, const char** dtype) {
  int64_t size = 0;
  ForEachLeaf(session->results[number].value, [&](const Tensor& leaf) {
    if (bytes != nullptr) std::memcpy(bytes + size, leaf.data, leaf.bytes());
    size += leaf.bytes();
    *dtype = DTypeName(leaf.dtype);
  });
  return size;
}

// Returns a hash of the results, and overwrites them so that the next run cannot inherit them.
uint64_t ConsumeResults(Session* session) {
  uint64_t hash = 0;
  for (const Result& result : session->results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) {
      const std::string_view bytes(static_cast<const char*>(leaf.data), leaf.bytes());
      hash = 31 * hash + std::hash<std::string_view>()(bytes);
      std::memset(const_cast<void*>(leaf.data), 0x55, leaf.bytes());
    });
  }
  return hash;
}

uint64_t ReadLeaves(Session* session, bool in_streams) {
  const ReadOrder order = in_streams ? ReadOrder::kStreams : ReadOrder::kLinear;
  constexpr int64_t kWordsPerTask = 1 << 15;
  std::vector<std::span<const uint64_t>> tasks;
  ForEachLeaf(session->input, [&](const Tensor& leaf) {
    const std::span words(static_cast<const uint64_t*>(leaf.data), leaf.bytes() / 8);
    for (int64_t i = 0; i < std::ssize(words); i += kWordsPerTask) {
      tasks.push_back(words.subspan(i, std::min(kWordsPerTask, std::ssize(words) - i)));
    }
  });
  std::atomic<uint64_t> result = 0;
  session->readers.Run(std::ssize(tasks), INT64_MAX, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      result ^= ReadMemory(tasks[i].data(), std::ssize(tasks[i]), order);
  });
  return result;
}

}  // extern "C"

}  // namespace tdreduce::bench
