#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/codec/envelope.h"
#include "tdreduce/tensor.h"
#include "tdreduce/v1/tensor.pb.h"

namespace tdreduce::codec {

// Where a tensor's elements go: in `Tensor.data`, or in the list that suits the dtype.
enum class Form : uint8_t { kBytes, kLists };

// `value` must be valid. With Form::kBytes its elements are not copied, so they must outlive
// `payloads`. A tensor whose `data` is null is written without elements.
void WriteValue(const Value& value, Form form, v1::Value& proto, Payloads& payloads);
void WriteTensor(const Tensor& tensor, Form form, v1::Tensor& proto, Payloads& payloads);

// Upper bounds on what WriteValue and Encode will take, from shapes and keys alone.
struct WriteCost {
  int64_t wire_bytes = 0;    // The serialized value.
  int64_t memory_bytes = 0;  // All memory but the tensors' own.
};
WriteCost CostOfWriting(const Value& value, Form form, bool with_elements);

// Turns the values of one message into views of its payloads. Lists are converted into memory from
// `allocate`. Everything given to the constructor must outlive the reader.
class ValueReader {
 public:
  // With `elements_optional`, as for `validate_only`, a tensor without any gets a null `data`.
  ValueReader(const Payloads& payloads, Allocator allocate, bool elements_optional)
      : payloads_(payloads), allocate_(allocate), elements_optional_(elements_optional) {}

  // Lets values be Files, which `open` turns into what they hold.
  using FilesOpener = std::function<absl::StatusOr<Value>(const v1::Files&)>;
  void set_files_opener(FilesOpener open) { open_files_ = std::move(open); }

  // Checks each tensor's elements against its dtype and shape; the rules for keys and batch sizes
  // are ValidateValue's. Errors name the key path, after `field` if this is not the main input.
  absl::StatusOr<Value> Read(const v1::Value& proto, std::string_view field = {});
  absl::StatusOr<Tensor> Read(const v1::Tensor& proto, std::string_view field);
  // For a value that only describes an input. Elements that it has all the same are dropped.
  absl::StatusOr<Value> ReadWithoutElements(const v1::Value& proto, std::string_view field) const;

  // Whether some tensor read so far had its elements in a list.
  bool saw_lists() const { return saw_lists_; }

 private:
  absl::Status Locate(const absl::Status& status, std::string_view field) const;
  absl::Status ReadInto(const v1::Value& proto, Value& value);
  absl::Status ReadTensor(const v1::Tensor& proto, Tensor& tensor);

  const Payloads& payloads_;
  const Allocator allocate_;
  const bool elements_optional_;
  FilesOpener open_files_;
  bool saw_lists_ = false;
  std::vector<std::string_view> path_;  // After an error, where it was found.
};

}  // namespace tdreduce::codec
