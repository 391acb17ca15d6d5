#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/cuda/kernels/copy.h"
#include "engine/cuda/tables.h"
#include "engine/plan/program.h"
#include "engine/support/arithmetic.h"
#include "engine/tensor/device_view.h"

namespace tdreduce::gpu {

// Steps read and write dense arrays. So each resident input or output of a program that is not
// dense has a packed copy, and all of those lie in one block of scratch memory.
class PackedViews {
 public:
  // Inputs are gathered before the first stage, and outputs are scattered after the last.
  enum Direction : uint8_t { kGather, kScatter };

  explicit PackedViews(const Program& program);

  int64_t bytes() const { return bytes_; }
  bool has(Direction direction) const { return !copies_[direction].empty(); }

  // Where steps find the elements of any of the program's views.
  std::byte* AddressOf(const DeviceView& view, DType dtype, std::byte* block) const;

  // `block` is null in a dry run.
  template <class Uploader>
  TaskList<CopyTask> Tasks(Direction direction, std::byte* block, Uploader& uploader) const {
    const auto put = [&](const Runs& runs) {
      return runs.empty() ? Indexer{.outer_stride = 1} : PutRuns(uploader, runs);
    };
    TaskList<CopyTask> tasks;
    for (const auto& [view, dtype, elements] : copies_[direction]) {
      tasks.Add({.element_bytes = static_cast<int32_t>(SizeOf(dtype)),
                 .scatters = direction == kScatter,
                 .count = elements,
                 .packed = block == nullptr ? nullptr : AddressOf(*view, dtype, block),
                 .data = view->data,
                 .strides = put(view->strides),
                 .first = view->first,
                 .places = put(view->places)},
                CeilDiv(elements, kCopyBlockElements), 0);
    }
    return tasks;
  }

 private:
  struct Copy {
    const DeviceView* view = nullptr;
    DType dtype = DType::kFloat32;
    int64_t elements = 0;
  };

  void Add(Direction direction, const Copy& copy);

  std::vector<Copy> copies_[2];
  absl::flat_hash_map<const DeviceView*, int64_t> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace tdreduce::gpu
