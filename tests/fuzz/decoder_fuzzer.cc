// The wire codec against Protobuf's generated parser, for every request and reply of the service.
// An input is a byte that picks the message, a byte that cuts it into slices, and the message.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/stubs/common.h>

#include <cstring>
#include <memory>
#include <random>

#include "engine/tensor/validate.h"
#include "proto/codec/decode.h"
#include "proto/codec/encode.h"
#include "proto/codec/graph.h"
#include "proto/codec/partials.h"
#include "proto/codec/reductions.h"
#include "proto/codec/values.h"
#include "tdreduce/v1/service.pb.h"
#include "tests/fuzz/blocks.h"
#include "tests/fuzz/fuzzer.h"

namespace tdreduce::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// Low, so that short inputs reach them.
constexpr codec::WireRules kRequestRules = {
    .max_entries = 40, .max_reductions = 10, .max_quantiles = 10, .max_text_bytes = 100};
constexpr codec::WireRules kReplyRules = {.allow_unknown = true};

// Requests at even positions, and their replies after them.
const std::vector<const Message*>& Prototypes() {
  static const auto prototypes = [] {
    std::vector<const Message*> found;
    auto& factory = *google::protobuf::MessageFactory::generated_factory();
    const auto& service = *v1::ReduceRequest::descriptor()->file()->service(0);
    for (int i = 0; i < service.method_count(); ++i) {
      found.push_back(factory.GetPrototype(service.method(i)->input_type()));
      found.push_back(factory.GetPrototype(service.method(i)->output_type()));
    }
    return found;
  }();
  return prototypes;
}

// Calls `visit` for each T in the message that is not inside another T.
template <class T>
void ForEach(Message& message, const std::function<void(T&)>& visit) {
  if (message.GetDescriptor() == T::descriptor()) return visit(static_cast<T&>(message));
  const Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      ForEach(*reflection.MutableMessage(&message, field), visit);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      ForEach(*reflection.MutableRepeatedMessage(&message, field, i), visit);
    }
  }
}

// Gives most fields a value, and tensors elements that fit their shape.
void Populate(Message& message, int depth, std::mt19937& random) {
  if (message.GetDescriptor() == v1::Tensor::descriptor()) {
    Blocks blocks;
    const DType dtype = kAllDTypes[random() % kAllDTypes.size()];
    const Tensor tensor{dtype, {2, 1}, blocks.Allocate(2 * SizeOf(dtype), 1)};
    auto& proto = static_cast<v1::Tensor&>(message);
    codec::Payloads payloads;
    const auto form = random() % 2 == 0 ? codec::Form::kBytes : codec::Form::kLists;
    codec::WriteTensor(tensor, form, proto, payloads);
    return proto.set_data(std::string(payloads.Find(proto.data())));
  }
  const Reflection& r = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (random() % 4 == 0) continue;
    const auto put = [&](auto set, auto add, auto value) {
      (r.*(field->is_repeated() ? add : set))(&message, field, value);
    };
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        if (depth == 0) break;
        Populate(field->is_repeated() ? *r.AddMessage(&message, field)
                                      : *r.MutableMessage(&message, field),
                 depth - 1, random);
        break;
      case FieldDescriptor::CPPTYPE_STRING:
        field->is_repeated() ? r.AddString(&message, field, "é")
                             : r.SetString(&message, field, "k");
        break;
      case FieldDescriptor::CPPTYPE_ENUM:
        put(&Reflection::SetEnumValue, &Reflection::AddEnumValue, 1);
        break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        put(&Reflection::SetDouble, &Reflection::AddDouble, 0.5);
        break;
      case FieldDescriptor::CPPTYPE_INT32:
        put(&Reflection::SetInt32, &Reflection::AddInt32, 1);
        break;
      case FieldDescriptor::CPPTYPE_INT64:
        put(&Reflection::SetInt64, &Reflection::AddInt64, 2);
        break;
      case FieldDescriptor::CPPTYPE_BOOL:
        put(&Reflection::SetBool, &Reflection::AddBool, true);
        break;
      default:
        break;
    }
  }
}

struct Decoded {
  google::protobuf::Arena arena;
  Message* message = nullptr;
  codec::Payloads payloads;
  Blocks blocks;
};

// Each slice is an allocation of its own, and is gone when this returns.
absl::Status DecodeSliced(std::string_view bytes, size_t slice_bytes, const Message& prototype,
                          const codec::WireRules& rules, Decoded& decoded) {
  std::vector<std::vector<char>> pieces;
  std::vector<std::string_view> slices;
  for (size_t at = 0; at < bytes.size(); at += slice_bytes) {
    const std::string_view slice = bytes.substr(at, slice_bytes);
    slices.emplace_back(pieces.emplace_back(slice.begin(), slice.end()).data(), slice.size());
    if (slices.size() % 4 == 0) slices.emplace_back();
  }
  TDREDUCE_ASSIGN_OR_RETURN(const codec::Decoder decoder,
                            codec::Decoder::Scan(slices, *prototype.GetDescriptor(), rules));
  decoded.message = prototype.New(&decoded.arena);
  TDREDUCE_RETURN_IF_ERROR(decoder.Parse(decoded.blocks.Allocate(decoder.block_bytes()),
                                         *decoded.message, decoded.payloads));
  // Admission trusts this estimate.
  TDREDUCE_REQUIRE(rules.allow_unknown ||
                   std::cmp_less_equal(decoded.arena.SpaceUsed(), decoder.overhead_bytes()));
  return absl::OkStatus();
}

std::string EncodeWhole(const Message& message, const codec::Payloads& payloads) {
  const absl::StatusOr<codec::Encoded> encoded = codec::Encode(message, payloads);
  RequireOk(encoded.status());
  std::string bytes;
  for (const std::string_view slice : encoded->slices) bytes += slice;
  return bytes;
}

// Converts the parts as the server does. What is valid is written back, within its stated cost.
void CheckConversions(Decoded& decoded) {
  const auto allocate = [&](int64_t bytes) { return decoded.blocks.Allocate(bytes); };
  codec::ValueReader reader(decoded.payloads, allocate, /*elements_optional=*/false);
  const auto check_writing = [](const auto& value, const auto& empty, auto write) {
    for (const codec::Form form : {codec::Form::kBytes, codec::Form::kLists}) {
      auto proto = empty;
      codec::Payloads payloads;
      write(value, form, proto, payloads);
      TDREDUCE_REQUIRE(std::ssize(EncodeWhole(proto, payloads)) <=
                       codec::CostOfWriting(value, form, /*with_elements=*/true).wire_bytes);
    }
  };
  ForEach<v1::Value>(*decoded.message, [&](const v1::Value& proto) {
    const absl::StatusOr<Value> value = reader.Read(proto);
    const absl::Status status = value.ok() ? ValidateValue(*value) : value.status();
    if (!status.ok()) return RequireClearRefusal(status);
    check_writing(*value, v1::Value(), codec::WriteValue);
  });
  ForEach<v1::Partial>(*decoded.message, [&](const v1::Partial& proto) {
    const absl::StatusOr<Partial> partial = codec::ReadPartial(proto, reader);
    const absl::Status status = partial.ok() ? ValidateValue(partial->input) : partial.status();
    if (!status.ok()) return RequireClearRefusal(status);
    check_writing(*partial, v1::Partial(), codec::WritePartial);
  });
  ForEach<v1::EvaluateRequest>(*decoded.message, [](const v1::EvaluateRequest& proto) {
    const absl::Status status = codec::ReadNodes(proto.nodes()).status();
    if (!status.ok()) RequireClearRefusal(status);
  });
  ForEach<v1::ReduceRequest>(*decoded.message, [](const v1::ReduceRequest& proto) {
    const absl::Status status = codec::ReadReductions(proto.reductions()).status();
    if (!status.ok()) RequireClearRefusal(status);
  });
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  std::mt19937 random(1);
  for (size_t i = 0; i < 16 * Prototypes().size(); ++i) {
    const size_t type = i % Prototypes().size();
    const std::unique_ptr<Message> message(Prototypes()[type]->New());
    Populate(*message, /*depth=*/8, random);
    seeds.push_back(std::string{static_cast<char>(type), static_cast<char>(random())} +
                    message->SerializeAsString());
  }
  return seeds;
}

void TryInput(std::string_view bytes) {
  if (bytes.size() < 2) return;
#if GOOGLE_PROTOBUF_VERSION < 4022000
  const google::protobuf::LogSilencer quiet;  // The parser logs each string that is not UTF-8.
#endif
  const size_t type = static_cast<uint8_t>(bytes[0]) % Prototypes().size();
  const size_t slice_bytes = 1 + static_cast<uint8_t>(bytes[1]);
  bytes.remove_prefix(2);
  const Message& prototype = *Prototypes()[type];
  const codec::WireRules& rules = type % 2 == 0 ? kRequestRules : kReplyRules;

  const std::unique_ptr<Message> expected(prototype.New());
  const bool parses = expected->ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  Decoded decoded;
  Decoded whole;
  const absl::Status status = DecodeSliced(bytes, slice_bytes, prototype, rules, decoded);
  TDREDUCE_REQUIRE(status == DecodeSliced(bytes, bytes.size(), prototype, rules, whole));

  if (!status.ok()) {
    RequireClearRefusal(status);
    if (!parses) return;
    // The decoder may be stricter, but not with what a generated serializer writes.
    expected->DiscardUnknownFields();
    Decoded again;
    return RequireOk(
        DecodeSliced(expected->SerializeAsString(), slice_bytes, prototype, kReplyRules, again));
  }

  TDREDUCE_REQUIRE(parses);
  const std::string canonical = expected->SerializeAsString();
  TDREDUCE_REQUIRE(EncodeWhole(*decoded.message, decoded.payloads) == canonical);
  CheckConversions(decoded);
  const auto restore_payload = [&](auto& holder) {
    const std::string_view payload = decoded.payloads.Find(holder.data());
    TDREDUCE_REQUIRE(reinterpret_cast<uintptr_t>(payload.data()) % Blocks::kAlignment == 0);
    holder.set_data(std::string(payload));
  };
  ForEach<v1::Tensor>(*decoded.message, restore_payload);
  ForEach<v1::Boxes>(*decoded.message, restore_payload);
  TDREDUCE_REQUIRE(decoded.message->SerializeAsString() == canonical);
}

}  // namespace tdreduce::fuzz
