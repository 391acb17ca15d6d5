#include "client/cli/formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/strings/str_join.h"
#include "client/cli/formats/json.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"
#include "rapidjson/document.h"
#include "rapidjson/error/en.h"

namespace tdreduce::cli {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::string_view kMetadataKey = "__metadata__";

std::string TypeCode(DType dtype) {
  if (dtype == DType::kBool) return "BOOL";
  if (dtype == DType::kBFloat16) return "BF16";
  return absl::StrCat(IsFloat(dtype) ? "F" : IsSignedInteger(dtype) ? "I" : "U", 8 * SizeOf(dtype));
}

absl::StatusOr<DType> ParseTypeCode(std::string_view code) {
  for (const DType dtype : kAllDTypes) {
    if (code == TypeCode(dtype)) return dtype;
  }
  return Invalid("has the unsupported ", code.starts_with('C') ? "complex " : "", "dtype ",
                 Quote(code));
}

std::string_view TextOf(const rapidjson::Value& text) {
  return {text.GetString(), text.GetStringLength()};
}

const rapidjson::Value* Find(const rapidjson::Value& object, const char* field) {
  if (!object.IsObject()) return nullptr;
  const auto member = object.FindMember(field);
  return member == object.MemberEnd() ? nullptr : &member->value;
}

absl::StatusOr<Shape> ReadSizes(const rapidjson::Value& record, const char* field) {
  const rapidjson::Value* list = Find(record, field);
  if (list == nullptr || !list->IsArray()) return Invalid("has no list named ", field);
  Shape sizes;
  for (const rapidjson::Value& size : list->GetArray()) {
    if (!size.IsInt64() || size.GetInt64() < 0) return Invalid(field, " must hold whole sizes");
    sizes.push_back(size.GetInt64());
  }
  return sizes;
}

// Where the tensor's elements lie in `data`.
absl::StatusOr<std::string_view> Locate(const rapidjson::Value& record, std::string_view data) {
  TDREDUCE_ASSIGN_OR_RETURN(const Shape offsets, ReadSizes(record, "data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    return Invalid("data_offsets ", FormatShape(offsets), " is not a range");
  }
  if (offsets[1] > std::ssize(data)) {
    return Invalid("is truncated: it ends at byte ", offsets[1], " of the data, and there are ",
                   data.size());
  }
  return data.substr(offsets[0], offsets[1] - offsets[0]);
}

absl::StatusOr<Tensor> ReadTensor(const rapidjson::Value& record, std::string_view elements,
                                  Storage& storage) {
  const rapidjson::Value* code = Find(record, "dtype");
  if (code == nullptr || !code->IsString()) return Invalid("has no dtype");
  Tensor tensor;
  TDREDUCE_ASSIGN_OR_RETURN(tensor.dtype, ParseTypeCode(TextOf(*code)));
  TDREDUCE_ASSIGN_OR_RETURN(tensor.shape, ReadSizes(record, "shape"));
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(tensor.shape).status());
  if (tensor.bytes() != std::ssize(elements)) {
    return Invalid(DTypeName(tensor.dtype), " of shape ", FormatShape(tensor.shape), " takes ",
                   tensor.bytes(), " bytes, but its data_offsets span ", elements.size());
  }
  TDREDUCE_ASSIGN_OR_RETURN(tensor.data, storage.Aligned(elements, tensor.dtype));
  return tensor;
}

struct Record {
  KeyPath path;
  const rapidjson::Value* fields;
  std::string_view elements;
};

// The format forbids overlaps, which would let a small file stand for any amount of data, and gaps.
absl::Status CheckCoverage(std::vector<Record> records, std::string_view data) {
  std::ranges::sort(records, {}, [](const Record& record) {
    return std::pair(record.elements.data(), record.elements.size());
  });
  size_t covered = 0;
  for (const Record& record : records) {
    if (record.elements.data() != data.data() + covered) {
      return Invalid(FormatPath(record.path), ": does not begin where the tensor before it ends");
    }
    covered += record.elements.size();
  }
  if (covered != data.size()) return Invalid("has ", data.size() - covered, " extra bytes");
  return absl::OkStatus();
}

}  // namespace

bool LooksLikeSafetensors(std::string_view bytes) {
  return bytes.size() > kLengthBytes && bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

absl::StatusOr<TensorDict> ReadSafetensors(std::string_view bytes, const KeyFilter& wanted,
                                           Storage& storage) {
  if (bytes.size() < kLengthBytes) return Invalid("is truncated within its header");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  bytes.remove_prefix(kLengthBytes);
  if (length > kMaxHeaderBytes) {
    return Invalid("is not a safetensors file: it claims a header of ", length, " bytes");
  }
  if (length > bytes.size()) return Invalid("is truncated within its header");
  rapidjson::Document header;
  header.Parse<rapidjson::kParseIterativeFlag | rapidjson::kParseValidateEncodingFlag>(bytes.data(),
                                                                                       length);
  if (header.HasParseError()) {
    return Invalid("the header is malformed at byte ", header.GetErrorOffset(), ": ",
                   rapidjson::GetParseError_En(header.GetParseError()));
  }
  if (!header.IsObject()) return Invalid("the header is not a JSON object");

  const std::string_view data = bytes.substr(length);
  std::vector<Record> records;
  for (const auto& member : header.GetObject()) {
    if (TextOf(member.name) == kMetadataKey) continue;
    KeyPath path = {std::string(TextOf(member.name))};
    const absl::StatusOr<std::string_view> elements = Locate(member.value, data);
    if (!elements.ok()) return Within(FormatPath(path), elements.status());
    records.push_back({std::move(path), &member.value, *elements});
  }
  TDREDUCE_RETURN_IF_ERROR(CheckCoverage(records, data));

  TensorDict dict;
  for (const Record& record : records) {
    if (!wanted(record.path)) continue;
    absl::StatusOr<Tensor> tensor = ReadTensor(*record.fields, record.elements, storage);
    if (!tensor.ok()) return Within(FormatPath(record.path), tensor.status());
    dict.entries.push_back({record.path.front(), *std::move(tensor)});
  }
  return dict;
}

absl::Status WriteSafetensors(std::span<const NamedTensor> leaves, std::ostream& out) {
  TDREDUCE_RETURN_IF_ERROR(CheckDistinctNames(leaves));
  // With the widest dtypes first, every tensor is aligned without the padding that is forbidden.
  std::vector<size_t> order(leaves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return -SizeOf(leaves[i].tensor->dtype); });

  std::vector<std::string> records(leaves.size());
  int64_t offset = 0;
  for (const size_t i : order) {
    const auto& [name, tensor] = leaves[i];
    if (name == kMetadataKey) return Invalid("safetensors reserves the key ", Quote(name));
    records[i] = absl::StrCat(JsonString(name), R"(:{"dtype":")", TypeCode(tensor->dtype),
                              R"(","shape":[)", absl::StrJoin(tensor->shape, ","),
                              R"(],"data_offsets":[)", offset, ",", offset + tensor->bytes(), "]}");
    offset += tensor->bytes();
  }
  std::string header = absl::StrCat("{", absl::StrJoin(records, ","), "}");
  header.resize(RoundUp(std::ssize(header), kLengthBytes), ' ');
  const uint64_t length = header.size();
  if (length > kMaxHeaderBytes) return TooLarge("too many keys for a safetensors header");
  out.write(reinterpret_cast<const char*>(&length), kLengthBytes) << header;
  for (const size_t i : order) out << BytesOf(*leaves[i].tensor);
  return absl::OkStatus();
}

}  // namespace tdreduce::cli
