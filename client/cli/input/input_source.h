#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/core/source.h"
#include "engine/formats/tensor_reader.h"

namespace tdreduce::cli {

// Gives the boxes of a request's tensors from their readers, and counts what it has read.
class InputSource final : public core::Source {
 public:
  // The total grows by a tensor's size whenever another pass over that tensor begins.
  using Progress = std::function<void(int64_t read_bytes, int64_t total_bytes)>;

  explicit InputSource(Progress progress) : progress_(std::move(progress)) {}

  // Its tensors get the next numbers. Operands, which may be read again for every tensor that they
  // apply to, are left out of the progress.
  void Add(const formats::LazyValue& value, bool is_operand);

  absl::Status Announce(std::span<const core::TensorBox> /*boxes*/) override { return {}; }
  absl::Status Read(const core::TensorBox& box, std::byte* elements) override;

 private:
  struct Entry {
    std::shared_ptr<formats::TensorReader> reader;
    bool is_operand = false;
    int64_t read_bytes = 0;
  };

  const Progress progress_;
  std::vector<Entry> entries_;
  int64_t read_bytes_ = 0;
  int64_t total_bytes_ = 0;
};

}  // namespace tdreduce::cli
