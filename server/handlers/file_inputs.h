#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/core/request.h"
#include "engine/core/source.h"
#include "engine/formats/dataset.h"
#include "server/handlers/call.h"
#include "server/handlers/outline.h"
#include "tdreduce/v1/tensor.pb.h"

namespace tdreduce::server {

// The Files of one request or chunk: it opens them, and is then the source of the request.
class FileInputs final : public core::Source {
 public:
  // What a value is for in its request.
  enum class Use : uint8_t {
    kInput,   // The others apply to the first such, and their labelled rows follow its order.
    kSource,  // Of a scatter, whose index follows this one's order.
    kMask,
    kWeights,
    kIndex,
    kKeys,
  };

  // Fails if the server has no data root.
  static absl::StatusOr<std::unique_ptr<FileInputs>> Make(Call& call);
  ~FileInputs() override;

  // The value for a request. Its tensors are placeholders until Begin.
  absl::StatusOr<Value> Open(const v1::Files& files, Use use);
  bool IsPlaceholder(const Tensor& tensor) const { return placed_.contains(tensor.data); }
  // The rest of what InspectFiles tells, once Open has succeeded.
  struct Details {
    uint32_t outline_checksum = 0;
    std::span<const formats::Skipped> unreadable;
    std::string key_type;
  };
  absl::StatusOr<Details> DetailsOf(const v1::Files& files);

  // Turns the placeholders into tensors without elements. All others are read from `peer`, which
  // counts only those, and may be null.
  void Begin(core::Request& request, core::Source* peer);

  absl::Status Announce(std::span<const core::TensorBox> boxes) override;
  absl::Status Read(const core::TensorBox& box, std::byte* elements) override;

  // To be called after the last read. Returns `outcome`, unless a file has changed: that error goes
  // first, since it is the likely cause of any other.
  absl::Status Conclude(const absl::Status& outcome);

 private:
  struct Opened {
    formats::Dataset dataset;
    Outline outline{dataset.value};
  };

  // Where the tensor of some number is read.
  struct Origin {
    formats::TensorReader* reader = nullptr;
    int64_t peer_number = 0;  // The peer's number for it, if there is no reader.
  };

  explicit FileInputs(Call& call);

  absl::StatusOr<formats::LazyValue> Select(const v1::Files& files, Use use);
  absl::StatusOr<Opened*> OpenOnce(const v1::Files& files, const formats::DatasetOptions& options);
  absl::Status TakeTurn();
  absl::Status Reserve(int64_t bytes);

  Call& call_;
  int64_t reserved_bytes_ = 0;
  formats::FileSet files_;
  // The paths and options, the role, and whether its rows follow another dataset's. Many entries of
  // a request may name parts of one dataset, which is then opened once.
  using Identity = std::tuple<std::string, formats::Role, bool>;
  std::map<Identity, std::unique_ptr<Opened>> opened_;
  const formats::Dataset* input_ = nullptr;
  const formats::Dataset* rows_of_ = nullptr;
  int64_t announced_bytes_ = call_.record.read_bytes;  // Read, and told to the scheduler.
  // By the `data` of a placeholder.
  absl::flat_hash_map<const void*, std::shared_ptr<formats::TensorReader>> placed_;
  std::vector<Origin> origins_;
  core::Source* peer_ = nullptr;
};

}  // namespace tdreduce::server
