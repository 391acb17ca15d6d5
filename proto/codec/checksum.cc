#include "proto/codec/checksum.h"

#include <zlib.h>

#include <bit>
#include <string>
#include <vector>

#include "engine/tensor/nan.h"
#include "proto/codec/values.h"

// The sum is over values and not over serialized bytes, which differ between Protobuf libraries and
// do not survive JSON.
namespace tdreduce::codec {
namespace {

class Crc {
 public:
  using Field = google::protobuf::FieldDescriptor;
  using Message = google::protobuf::Message;

  uint32_t value() const { return static_cast<uint32_t>(value_); }

  void AddBytes(const void* data, size_t size) {
    if (size > 0) value_ = crc32_z(value_, static_cast<const Bytef*>(data), size);
  }

  void AddMessage(const Message& message) {
    const google::protobuf::Reflection& reflection = *message.GetReflection();
    std::vector<const Field*> fields;
    reflection.ListFields(message, &fields);  // Those that are set, in order of their numbers.
    for (const Field* field : fields) {
      if (!IsSummed(*field)) continue;
      const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
      for (int i = 0; i < count; ++i) {
        AddWord(field->number());
        AddValue(message, field, i);
      }
    }
    AddWord(0);
  }

 private:
  static bool IsSummed(const Field& field) {
    if (field.containing_type() == v1::Tensor::descriptor()) {
      return field.number() == v1::Tensor::kDtypeFieldNumber ||
             field.number() == v1::Tensor::kShapeFieldNumber;
    }
    return field.containing_type() != v1::Partial::descriptor() ||
           field.number() != v1::Partial::kChecksumFieldNumber;
  }

  void AddWord(uint64_t word) { AddBytes(&word, sizeof(word)); }

  void AddReal(double real) { AddWord(std::bit_cast<uint64_t>(Canonical(real))); }

  void AddText(const std::string& text) {
    AddWord(text.size());
    AddBytes(text.data(), text.size());
  }

  void AddValue(const Message& message, const Field* field, int i) {
    const google::protobuf::Reflection& reflection = *message.GetReflection();
#define TDREDUCE_GET(Type)                                                \
  (field->is_repeated() ? reflection.GetRepeated##Type(message, field, i) \
                        : reflection.Get##Type(message, field))
    // clang-format off
    switch (field->cpp_type()) {  // NOLINTBEGIN(bugprone-branch-clone): the getters differ.
      case Field::CPPTYPE_INT32: return AddWord(TDREDUCE_GET(Int32));
      case Field::CPPTYPE_INT64: return AddWord(TDREDUCE_GET(Int64));
      case Field::CPPTYPE_UINT32: return AddWord(TDREDUCE_GET(UInt32));
      case Field::CPPTYPE_UINT64: return AddWord(TDREDUCE_GET(UInt64));
      case Field::CPPTYPE_BOOL: return AddWord(TDREDUCE_GET(Bool) ? 1 : 0);
      case Field::CPPTYPE_ENUM: return AddWord(TDREDUCE_GET(EnumValue));
      case Field::CPPTYPE_FLOAT: return AddReal(TDREDUCE_GET(Float));
      case Field::CPPTYPE_DOUBLE: return AddReal(TDREDUCE_GET(Double));
      case Field::CPPTYPE_STRING: return AddText(TDREDUCE_GET(String));
      case Field::CPPTYPE_MESSAGE: return AddMessage(TDREDUCE_GET(Message));
    }  // NOLINTEND(bugprone-branch-clone)
       // clang-format on
#undef TDREDUCE_GET
  }

  uLong value_ = 0;
};

}  // namespace

std::optional<uint32_t> ChecksumOf(const v1::Partial& proto, const Partial& partial) {
  Crc crc;
  crc.AddMessage(proto);
  for (const PartialState& state : partial.states) {
    for (const auto& [name, tensor] : state.tensors) {
      if (tensor.data == nullptr && tensor.bytes() > 0) return std::nullopt;
      crc.AddBytes(tensor.data, tensor.bytes());
    }
  }
  return crc.value();
}

uint32_t ChecksumOfOutline(const Value& value) {
  Envelope<v1::Value> outline;
  WriteValue(value, Form::kBytes, outline.message, outline.payloads);
  Crc crc;
  crc.AddMessage(outline.message);
  return crc.value();
}

}  // namespace tdreduce::codec
