#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/dataflow/dataflow.h"
#include "engine/graph/schedule/fusion.h"

namespace tdreduce::graph {

// Fills one Stage with the steps that write arrays of a Dataflow.
class StageWriter {
 public:
  // `offsets` gives, by ArrayId, where earlier stages have put their outputs.
  StageWriter(const Dataflow& flow, const Fusion& fusion, const std::vector<int64_t>& offsets,
              Stage& stage)
      : flow_(flow), fusion_(fusion), offsets_(offsets), stage_(stage) {}

  // Each appends an output. Define computes the array there; Copy may read it from memory. They
  // return an estimate of the memory that this adds to the stage and to a backend's schedule.
  int64_t Define(ArrayId id, const OutputBuffer& output);
  int64_t Copy(ArrayId id, const OutputBuffer& output);

  // The temporaries that the stage reads, each once.
  const std::vector<ArrayId>& temporaries() const { return temporaries_; }

 private:
  int32_t AddOutput(const OutputBuffer& output);
  int32_t AddFormula(ArrayId id, bool define);
  int32_t InputOf(ArrayId id);
  int32_t RoutingOf(int32_t routing);
  void Add(ReduceStep step);
  void Add(SegmentStep step);
  void Add(WideStep step) { stage_.wide_steps.push_back(std::move(step)); }
  void Add(SelectStep step) { stage_.select_steps.push_back(std::move(step)); }
  void Add(NormalizeStep step) { stage_.normalize_steps.push_back(std::move(step)); }
  void Add(ScanStep step) { stage_.scan_steps.push_back(std::move(step)); }

  const Dataflow& flow_;
  const Fusion& fusion_;
  const std::vector<int64_t>& offsets_;
  Stage& stage_;
  absl::flat_hash_map<ArrayId, int32_t> inputs_;
  absl::flat_hash_map<int32_t, int32_t> routings_;
  // Places in the stage's lists, by what the steps read.
  absl::flat_hash_map<std::vector<int64_t>, size_t> reduce_steps_;
  absl::flat_hash_map<std::vector<int64_t>, size_t> segment_steps_;
  std::vector<ArrayId> temporaries_;
  int64_t bytes_ = 0;  // Since the last output.
};

}  // namespace tdreduce::graph
