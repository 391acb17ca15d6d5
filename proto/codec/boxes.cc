#include "proto/codec/boxes.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <memory>

namespace tdreduce::codec {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedOutputStream;

// The tag and the length of a field whose number is below 16.
size_t FieldHeadBytes(size_t size) { return 1 + CodedOutputStream::VarintSize64(size); }

uint8_t* WriteFieldHead(int number, size_t size, uint8_t* out) {
  out = WireFormatLite::WriteTagToArray(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED, out);
  return CodedOutputStream::WriteVarint64ToArray(size, out);
}

}  // namespace

void WriteBox(int64_t tensor, const Box& box, v1::Box& proto) {
  proto.set_tensor(tensor);
  proto.mutable_start()->Add(box.start.begin(), box.start.end());
  proto.mutable_shape()->Add(box.shape.begin(), box.shape.end());
}

Box ReadBox(const v1::Box& proto) {
  return {{proto.start().begin(), proto.start().end()},
          {proto.shape().begin(), proto.shape().end()}};
}

Encoded EncodeBoxes(int field_number, const v1::Boxes& boxes, Slices data) {
  const size_t boxes_bytes = boxes.ByteSizeLong();
  const auto data_bytes = static_cast<size_t>(TotalBytes(data));
  const size_t data_field_bytes = data_bytes > 0 ? FieldHeadBytes(data_bytes) + data_bytes : 0;

  Encoded encoded;
  encoded.framing = std::make_unique_for_overwrite<char[]>(boxes_bytes + kBoxesFramingBytes);
  auto* const begin = reinterpret_cast<uint8_t*>(encoded.framing.get());
  uint8_t* out = WriteFieldHead(field_number, boxes_bytes + data_field_bytes, begin);
  out = boxes.SerializeWithCachedSizesToArray(out);
  if (data_bytes > 0) out = WriteFieldHead(v1::Boxes::kDataFieldNumber, data_bytes, out);
  encoded.slices.reserve(1 + data.size());
  encoded.slices.emplace_back(encoded.framing.get(), out - begin);
  encoded.slices.insert(encoded.slices.end(), data.begin(), data.end());
  return encoded;
}

}  // namespace tdreduce::codec
