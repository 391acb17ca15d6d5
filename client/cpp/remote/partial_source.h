#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "client/cpp/executor.h"
#include "engine/core/source.h"
#include "proto/codec/encode.h"

namespace tdreduce {
inline namespace sdk {

// The partials of a merge as the server reads them: tensor i is the bytes of partial i.
class PartialSource final : public core::Source {
 public:
  // `request` must outlive the source.
  explicit PartialSource(const MergeRequest& request) : request_(request) {}

  // Loads each partial, to learn its size. It comes before the other methods.
  absl::Status Measure();
  // Without elements.
  const std::vector<Tensor>& tensors() const { return tensors_; }
  // Of the first partial.
  int64_t reductions() const { return reductions_; }

  absl::Status Announce(std::span<const core::TensorBox> /*boxes*/) override { return {}; }
  absl::Status Read(const core::TensorBox& box, std::byte* elements) override;

 private:
  struct Serialized {
    int64_t number = 0;
    PartialResult partial;
    codec::Encoded bytes;  // It points into `partial`.
  };

  absl::StatusOr<Serialized> Load(int64_t number) const;

  const MergeRequest& request_;
  std::vector<Tensor> tensors_;
  int64_t reductions_ = 0;
  std::vector<Serialized> kept_;      // The first few.
  std::optional<Serialized> latest_;  // Of the others, the one that was read last.
};

}  // namespace sdk
}  // namespace tdreduce
