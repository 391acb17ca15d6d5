// The engine behind C functions, for engine.py. Any error ends the process.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <span>
#include <string>

#include "engine/cpu/cpu_backend.h"
#include "engine/cpu/workers.h"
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
  std::vector<Reduction> reductions;
  std::vector<OutputBuffer> outputs;
  HostPool::Buffer block;
  int64_t workspace_bytes = 0;

  std::vector<Entry>& entries() { return std::get<TensorDict>(input).entries; }

  void Run(const absl::StatusOr<Plan>& plan) {
    Require(plan.status());
    block = {};
    absl::StatusOr<Job> job = engine.Prepare(plan->program, Device::kCpu);
    Require(job.status());
    workspace_bytes = job->report().workspace.host_bytes;
    block = engine.pool().Allocate(plan->program.output_block_bytes).value();
    Require(engine.Run(*job, block.data(), Cancellation()));
    outputs = plan->program.outputs;
  }

  static void Require(const absl::Status& status) {
    if (status.ok()) return;
    std::fprintf(stderr, "%s\n", status.ToString().c_str());
    std::abort();
  }
};

extern "C" {

Session* Open(int threads) { return new Session(threads); }

void Clear(Session* session) {
  session->entries().clear();
  session->reductions.clear();
}

void AddLeaf(Session* session, const char* dtype, const int64_t* shape, int rank, void* data) {
  const Tensor leaf{ParseDType(dtype).value(), {shape, shape + rank}, data};
  session->entries().push_back({std::to_string(session->entries().size()), leaf});
}

void AddReduction(Session* session, const char* op, const int64_t* dims, int count, bool pooled,
                  bool skip_nan) {
  session->reductions.push_back(
      {.op = ParseOp(op).value(),
       .axes = count == 0 ? Axes(Scope::kAll) : LeafDims{{dims, dims + count}},
       .across_leaves = pooled,
       .skip_nan = skip_nan});
}

// These four plan, prepare and run, as the server does for each call.
void Reduce(Session* session) { session->Run(PlanReduce(session->input, session->reductions)); }

// Along dim 0, without self. The leaves are input, index and src.
void ScatterMean(Session* session) {
  const std::vector<Entry>& entries = session->entries();
  const Scatter scatter{0, std::get<Tensor>(entries[1].value),
                        std::get<Tensor>(entries[2].value).shape, Op::kMean, true};
  session->Run(PlanScatterReduce(entries[0].value, entries[2].value, scatter));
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

int64_t WorkspaceBytes(Session* session) { return session->workspace_bytes; }

// The bytes of an output of the last run, or null past the last output.
const void* Output(Session* session, int number, int64_t* bytes, const char** dtype) {
  if (number >= std::ssize(session->outputs)) return nullptr;
  const OutputBuffer& output = session->outputs[number];
  *bytes = output.bytes();
  *dtype = DTypeName(output.dtype);
  return session->block.data() + output.offset;
}

uint64_t ReadLeaves(Session* session) {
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
      result ^= ReadMemory(tasks[i].data(), std::ssize(tasks[i]));
  });
  return result;
}

}  // extern "C"

}  // namespace tdreduce::bench
