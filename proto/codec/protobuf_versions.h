#pragma once

#include <google/protobuf/arena.h>
#include <google/protobuf/stubs/common.h>

#include <string>

#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include <utf8_validity.h>
#endif

// What differs between the releases of Protobuf that we build on.
namespace tdreduce::codec {

template <class Message>
Message* NewOnArena(google::protobuf::Arena& arena) {
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  return google::protobuf::Arena::Create<Message>(&arena);
#else
  return google::protobuf::Arena::CreateMessage<Message>(&arena);
#endif
}

// The test that the generated parser applies to strings.
inline bool IsUtf8(const std::string& text) {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  return utf8_range::IsStructurallyValid(text);
#else
  return google::protobuf::internal::IsStructurallyValidUTF8(text.data(),
                                                             static_cast<int>(text.size()));
#endif
}

}  // namespace tdreduce::codec
