#pragma once

#include <gmock/gmock.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <cstring>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tdreduce/v1/service.pb.h"

// Ways to write messages, well formed or not, without the codec under test.
namespace tdreduce {

template <class Message = v1::ReduceRequest>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

inline std::string Varint(uint64_t value) {
  uint8_t bytes[10];
  return {bytes, google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes)};
}
inline std::string NumberField(int number, uint64_t value) {
  return Varint(number << 3) + Varint(value);
}
inline std::string BytesField(int number, const std::string& contents) {
  return Varint(number << 3 | 2) + Varint(contents.size()) + contents;
}

// A serialized Value: a dict with one entry, which holds the serialized Value `inner`.
inline std::string InDict(const std::string& key, const std::string& inner) {
  return BytesField(2, BytesField(3, BytesField(1, key) + BytesField(2, inner)));
}

inline std::string Repeated(const std::string& part, int count) {
  std::string whole;
  for (int i = 0; i < count; ++i) whole += part;
  return whole;
}

template <class T>
std::string BytesOf(const std::vector<T>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)};
}

MATCHER_P2(FailsWith, code, text, "") {  // NOLINT
  return arg.code() == code && std::string(arg.message()).find(text) != std::string::npos;
}
inline auto IsInvalid(const std::string& text) {
  return FailsWith(absl::StatusCode::kInvalidArgument, text);
}
inline auto IsTooLarge(const std::string& text) {
  return FailsWith(absl::StatusCode::kResourceExhausted, text);
}

}  // namespace tdreduce
