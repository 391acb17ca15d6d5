#include "proto/codec/walk.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "proto/codec/protobuf_versions.h"
#include "tdreduce/v1/graph.pb.h"
#include "tdreduce/v1/reduction.pb.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::codec {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormat;
using google::protobuf::io::CodedOutputStream;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr size_t kMaxNesting = 100;  // Where Protobuf's parsers stop.

// The terms of Outline::parsed_bytes. A list doubles as it grows and an arena keeps the old copies,
// so a number can take four times its 8 bytes. A string is held by the message and by its copy.
constexpr int64_t kBytesPerMessage = 64;
constexpr int64_t kBytesPerDeclaredField = 20;
constexpr int64_t kBytesPerNumber = 32;
constexpr int64_t kBytesPerString = 96;

absl::Status Malformed() {
  return Invalid("the bytes are not a well-formed message, or it is cut short");
}

int64_t WithPrefix(int64_t size) {
  return size + static_cast<int64_t>(CodedOutputStream::VarintSize64(size));
}

class Walker {
 public:
  Walker(Slices slices, const WireRules& rules, PayloadResizer resize)
      : reader_(slices), input_(&reader_), rules_(rules), resize_(resize) {}

  absl::StatusOr<Outline> Run(const Descriptor& type, int32_t size) {
    if (const absl::Status status = Message(type, size); !status.ok()) {
      return Within(Where(type), status);
    }
    outline_.new_size = size + growth_;
    return std::move(outline_);
  }

 private:
  // A nested message that the walk is inside.
  struct Frame {
    const FieldDescriptor* field = nullptr;
    int index = 0;    // Among the field's occurrences.
    std::string key;  // For an Entry, once its key has been read.
  };

  absl::Status Message(const Descriptor& type, int32_t end) {
    outline_.parsed_bytes += kBytesPerMessage + kBytesPerDeclaredField * type.field_count();
    // How often each field has come. The members of a oneof share the count of the first.
    absl::InlinedVector<int, 16> counts(type.field_count());
    while (input_.CurrentPosition() < end) {
      uint64_t tag = 0;
      if (!input_.ReadVarint64(&tag) || tag >> 32 != 0 || tag >> 3 == 0) return Malformed();
      const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      if (field == nullptr) {
        TDREDUCE_RETURN_IF_ERROR(Unknown(type, static_cast<uint32_t>(tag)));
        continue;
      }
      const auto* oneof = field->containing_oneof();
      const int index = counts[(oneof != nullptr ? oneof->field(0) : field)->index()]++;
      if (index > 0 && !field->is_repeated()) {
        return Invalid(type.name(), ".", field->name(),
                       field->real_containing_oneof() != nullptr
                           ? " is given beside another member of its oneof"
                           : " is given twice");
      }
      TDREDUCE_RETURN_IF_ERROR(Field(*field, Wire::GetTagWireType(tag), index, end));
    }
    return input_.CurrentPosition() == end ? absl::OkStatus() : Malformed();
  }

  absl::Status Unknown(const Descriptor& type, uint32_t tag) {
    if (!rules_.allow_unknown) {
      return Invalid("unknown field ", tag >> 3, " in ", type.name(),
                     "; the sender may be newer, or the bytes are not this message");
    }
    return Wire::SkipField(&input_, tag) ? absl::OkStatus() : Malformed();
  }

  absl::Status Field(const FieldDescriptor& field, Wire::WireType given, int index, int32_t end) {
    const Wire::WireType expected = WireFormat::WireTypeForFieldType(field.type());
    const bool delimited = given == Wire::WIRETYPE_LENGTH_DELIMITED;
    if (given != expected && !(delimited && field.is_packable())) {
      return Invalid(field.containing_type()->name(), ".", field.name(), " has wire type ",
                     static_cast<int>(given), "; expected ", static_cast<int>(expected));
    }
    if (!delimited) return Number(field, expected);

    Patch span{.prefix = input_.CurrentPosition()};
    uint64_t size = 0;
    if (!input_.ReadVarint64(&size)) return Malformed();
    span.body = input_.CurrentPosition();
    if (span.body > end || size > static_cast<uint64_t>(end - span.body)) return Malformed();
    span.size = static_cast<int32_t>(size);

    if (&field == tensor_data_field_ || &field == boxes_data_field_) return Payload(span);
    if (field.type() == FieldDescriptor::TYPE_MESSAGE) return Nested(field, index, span);
    if (given == expected) return Text(field, span.size);
    return Packed(field, expected, span);
  }

  absl::Status Number(const FieldDescriptor& field, Wire::WireType wire_type) {
    if (field.is_repeated()) TDREDUCE_RETURN_IF_ERROR(CountListed(field, 1));
    if (wire_type != Wire::WIRETYPE_VARINT) {
      return input_.Skip(FixedWidth(wire_type)) ? absl::OkStatus() : Malformed();
    }
    uint64_t bits = 0;
    if (!input_.ReadVarint64(&bits)) return Malformed();
    if (field.type() == FieldDescriptor::TYPE_ENUM && !rules_.allow_unknown) {
      const auto value = static_cast<int64_t>(bits);
      if (value != static_cast<int>(value) ||
          field.enum_type()->FindValueByNumber(static_cast<int>(value)) == nullptr) {
        return Invalid(field.containing_type()->name(), ".", field.name(),
                       " has the unknown value ", value);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Packed(const FieldDescriptor& field, Wire::WireType wire_type, const Patch& span) {
    if (wire_type != Wire::WIRETYPE_VARINT) {
      const int width = FixedWidth(wire_type);
      TDREDUCE_RETURN_IF_ERROR(CountListed(field, span.size / width));
      return span.size % width == 0 && input_.Skip(span.size) ? absl::OkStatus() : Malformed();
    }
    const int32_t end = span.body + span.size;
    while (input_.CurrentPosition() < end) TDREDUCE_RETURN_IF_ERROR(Number(field, wire_type));
    return input_.CurrentPosition() == end ? absl::OkStatus() : Malformed();
  }

  absl::Status CountListed(const FieldDescriptor& field, int64_t count) {
    outline_.parsed_bytes += kBytesPerNumber * count;
    if (&field == quantiles_field_) quantiles_ += count;
    if (quantiles_ > rules_.max_quantiles) {
      return TooLarge("over the limit of ", rules_.max_quantiles, " quantiles");
    }
    return absl::OkStatus();
  }

  absl::Status Text(const FieldDescriptor& field, int32_t size) {
    if (size > rules_.max_text_bytes) {
      return TooLarge(field.containing_type()->name(), ".", field.name(), " has ", size,
                      " bytes; the limit is ", rules_.max_text_bytes);
    }
    outline_.parsed_bytes += kBytesPerString + int64_t{2} * size;
    if (!input_.ReadString(&text_, size)) return Malformed();
    if (field.type() == FieldDescriptor::TYPE_STRING && !IsUtf8(text_)) {
      return Invalid(field.containing_type()->name(), ".", field.name(), " is not valid UTF-8");
    }
    if (&field == key_field_ && !frames_.empty()) frames_.back().key = text_;
    return absl::OkStatus();
  }

  absl::Status Payload(Patch span) {
    if (!input_.Skip(span.size)) return Malformed();
    outline_.parsed_bytes += kBytesPerString;
    span.is_payload = true;
    outline_.patches.push_back(span);
    return Resize(outline_.patches.back(), resize_(span.body, span.size));
  }

  absl::Status Nested(const FieldDescriptor& field, int index, const Patch& span) {
    const Descriptor* type = field.message_type();
    if (type == value_type_ && field.containing_type() != entry_type_) entries_ = 0;
    if (type == reduction_type_) quantiles_ = 0;
    if (type == entry_type_ && ++entries_ > rules_.max_entries) {
      return TooLarge("over the limit of ", rules_.max_entries, " entries");
    }
    if ((type == node_type_ || type == input_type_) && index >= rules_.max_nodes) {
      return TooLarge(field.name(), "[", index, "] is over the limit of ", rules_.max_nodes, " ",
                      field.name());
    }
    if (type == reduction_type_ && index >= rules_.max_reductions) {
      return TooLarge("over the limit of ", rules_.max_reductions, " reductions");
    }
    if (frames_.size() == kMaxNesting) {
      return TooLarge("dicts are nested deeper than the limit of ", kMaxDepth, " levels");
    }
    const size_t patch = outline_.patches.size();
    const int64_t growth_before = growth_;
    outline_.patches.push_back(span);
    frames_.push_back({&field, index});
    TDREDUCE_RETURN_IF_ERROR(Message(*type, span.body + span.size));
    frames_.pop_back();
    if (outline_.patches.size() == patch + 1) {  // No payload inside.
      outline_.patches.pop_back();
      return absl::OkStatus();
    }
    const int64_t inner_growth = std::exchange(growth_, growth_before) - growth_before;
    return Resize(outline_.patches[patch], span.size + inner_growth);
  }

  absl::Status Resize(Patch& patch, int64_t new_size) {
    if (new_size > kMaxWireBytes) {
      return TooLarge("over Protobuf's limit of ", kMaxWireBytes, " bytes");
    }
    patch.new_size = static_cast<int32_t>(new_size);
    growth_ += WithPrefix(new_size) - (patch.body - patch.prefix + patch.size);
    return absl::OkStatus();
  }

  static int FixedWidth(Wire::WireType type) { return type == Wire::WIRETYPE_FIXED32 ? 4 : 8; }

  // Such as `reductions[2].axes` or `input, key "obs"."pixels"`.
  std::string Where(const Descriptor& root) const {
    std::string fields;
    KeyPath keys;
    bool in_value = false;
    for (const Frame& frame : frames_) {
      if (frame.field->message_type() == entry_type_) {
        keys.push_back(frame.key.empty() ? absl::StrCat("(entry ", frame.index, ")") : frame.key);
      } else if (!in_value) {
        absl::StrAppend(&fields, fields.empty() ? "" : ".", frame.field->name());
        if (frame.field->is_repeated()) absl::StrAppend(&fields, "[", frame.index, "]");
        in_value = frame.field->message_type() == value_type_;
      }
    }
    if (fields.empty()) fields = root.name();
    return keys.empty() ? fields : absl::StrCat(fields, ", ", FormatPath(keys));
  }

  const Descriptor* const value_type_ = v1::Value::descriptor();
  const Descriptor* const entry_type_ = v1::Entry::descriptor();
  const Descriptor* const node_type_ = v1::Node::descriptor();
  const Descriptor* const input_type_ = v1::NamedInput::descriptor();
  const Descriptor* const reduction_type_ = v1::Reduction::descriptor();
  const FieldDescriptor* const key_field_ =
      entry_type_->FindFieldByNumber(v1::Entry::kKeyFieldNumber);
  const FieldDescriptor* const quantiles_field_ =
      reduction_type_->FindFieldByNumber(v1::Reduction::kQuantilesFieldNumber);
  const FieldDescriptor* const tensor_data_field_ =
      v1::Tensor::descriptor()->FindFieldByNumber(v1::Tensor::kDataFieldNumber);
  const FieldDescriptor* const boxes_data_field_ =
      v1::Boxes::descriptor()->FindFieldByNumber(v1::Boxes::kDataFieldNumber);

  SliceReader reader_;
  google::protobuf::io::CodedInputStream input_;
  const WireRules& rules_;
  const PayloadResizer resize_;
  Outline outline_;
  std::vector<Frame> frames_;  // After an error, they lead to where it was found.
  std::string text_;
  int64_t growth_ = 0;  // What the patches so far add to the size of the message.
  int64_t entries_ = 0;
  int64_t quantiles_ = 0;
};

}  // namespace

absl::StatusOr<Outline> Walk(Slices slices, const Descriptor& type, const WireRules& rules,
                             PayloadResizer resize) {
  const int64_t size = TotalBytes(slices);
  if (size > kMaxWireBytes) {
    return TooLarge("the message has ", size, " bytes; Protobuf's limit is ", kMaxWireBytes);
  }
  return Walker(slices, rules, resize).Run(type, static_cast<int32_t>(size));
}

}  // namespace tdreduce::codec
