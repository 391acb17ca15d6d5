#pragma once

#include <google/protobuf/message.h>

#include <string>

#include "absl/strings/str_cat.h"

namespace tdreduce::server {

// Names a message of a stream in errors, by the member of its oneof.
inline std::string DescribeKind(const google::protobuf::Message& message) {
  const google::protobuf::FieldDescriptor* const field =
      message.GetReflection()->GetOneofFieldDescriptor(message,
                                                       message.GetDescriptor()->oneof_decl(0));
  return field == nullptr ? "an empty message"
                          : absl::StrCat("a message of kind `", field->name(), "`");
}

}  // namespace tdreduce::server
