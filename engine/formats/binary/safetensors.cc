#include "engine/formats/binary/safetensors.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/formats/binary/stored_array.h"
#include "engine/formats/json.h"
#include "engine/formats/limits.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"
#include "rapidjson/error/en.h"
#include "rapidjson/reader.h"

namespace tdreduce::formats {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr std::string_view kMetadataKey = "__metadata__";

std::string SafetensorsCode(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return "BOOL";
    case DType::kInt8: return "I8";
    case DType::kInt16: return "I16";
    case DType::kInt32: return "I32";
    case DType::kInt64: return "I64";
    case DType::kUInt8: return "U8";
    case DType::kUInt16: return "U16";
    case DType::kUInt32: return "U32";
    case DType::kUInt64: return "U64";
    case DType::kFloat16: return "F16";
    case DType::kBFloat16: return "BF16";
    case DType::kFloat32: return "F32";
    case DType::kFloat64: return "F64";
    case DType::kFloat8E4M3FN: return "F8_E4M3";
    case DType::kFloat8E5M2: return "F8_E5M2";
    case DType::kFloat8E4M3FNUZ: return "F8_E4M3FNUZ";
    case DType::kFloat8E5M2FNUZ: return "F8_E5M2FNUZ";
    case DType::kFloat8E8M0FNU: return "F8_E8M0";
  }
  // clang-format on
  return "";
}

// In this order every tensor is aligned, without the padding that the format forbids.
std::vector<size_t> WidestFirst(std::span<const NamedLeaf> leaves) {
  std::vector<size_t> order(leaves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return -SizeOf(leaves[i].tensor->dtype); });
  return order;
}

absl::StatusOr<DType> ParseSafetensorsCode(std::string_view code) {
  for (const DType dtype : kAllDTypes) {
    if (code == SafetensorsCode(dtype)) return dtype;
  }
  return Unsupported("has the unsupported ", code.starts_with('C') ? "complex " : "", "dtype ",
                     Quote(code));
}

// What the header says of one tensor. A list that is missing or malformed is nullopt.
struct Record {
  KeyPath path;
  std::string dtype;
  std::optional<Shape> shape;
  std::optional<Shape> offsets;

  // Where the elements lie in the data, once CheckOffsets has passed.
  int64_t begin() const { return offsets->front(); }
  int64_t bytes() const { return offsets->back() - begin(); }
};

// Collects records and metadata from RapidJSON's events, and passes over unknown fields.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): how RapidJSON's handlers override.
class HeaderHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, HeaderHandler> {
 public:
  HeaderHandler(std::vector<Record>& records, Metadata& metadata, Budget::Loan& loan)
      : records_(records), metadata_(metadata), loan_(loan) {}

  // Stops the parser once there are too many records, or the budget refuses one.
  bool Key(const char* text, size_t size, bool /*copy*/) {
    constexpr int64_t kRecordBytes = 1280;
    if ((depth_ < kFieldDepth || !in_record_) && !loan_.Add(kRecordBytes).ok()) return false;
    if (depth_ == kFieldDepth) (in_record_ ? field_ : metadata_key_).assign(text, size);
    if (depth_ != kFieldDepth - 1) return true;
    field_.clear();
    in_record_ = std::string_view(text, size) != kMetadataKey;
    if (in_record_) records_.push_back({.path = {std::string(text, size)}});
    return std::ssize(records_) <= kMaxEntries;
  }

  bool String(const char* text, size_t size, bool /*copy*/) {
    if (depth_ == kFieldDepth && field_ == "dtype") records_.back().dtype.assign(text, size);
    if (depth_ == kFieldDepth && !in_record_ && std::ssize(metadata_) < kMaxEntries) {
      metadata_[metadata_key_].assign(text, size);
    }
    return Default();
  }

  bool Uint(unsigned size) { return Uint64(size); }
  bool Uint64(uint64_t size) {
    if (list_ == nullptr || std::ssize(**list_) == kMaxRank || size > INT64_MAX) return Default();
    (*list_)->push_back(size);
    return true;
  }

  bool StartArray() {
    if (!Descend(1)) return false;
    if (depth_ == kFieldDepth + 1 && (field_ == "shape" || field_ == "data_offsets")) {
      list_ = field_ == "shape" ? &records_.back().shape : &records_.back().offsets;
      list_->emplace();
    }
    return true;
  }

  bool EndArray(size_t /*items*/) {
    list_ = nullptr;
    return Descend(-1);
  }

  bool StartObject() { return Descend(1); }
  bool EndObject(size_t /*members*/) { return Descend(-1); }

  // Anything but a size spoils the list that it stands in.
  bool Default() {
    if (list_ != nullptr) std::exchange(list_, nullptr)->reset();
    return true;
  }

 private:
  static constexpr int64_t kFieldDepth = 2;

  // Stops the parser past kMaxDepth, since it holds memory for each open level.
  bool Descend(int levels) {
    depth_ += levels;
    return Default() && depth_ <= kMaxDepth;
  }

  std::vector<Record>& records_;
  Metadata& metadata_;
  Budget::Loan& loan_;
  int64_t depth_ = 0;
  bool in_record_ = false;
  std::string field_;
  std::string metadata_key_;
  std::optional<Shape>* list_ = nullptr;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

absl::StatusOr<std::vector<Record>> ParseHeader(std::string_view header, Metadata& metadata,
                                                Budget::Loan& loan) {
  if (!header.starts_with('{')) return Invalid("the header is malformed: not a JSON object");
  std::vector<Record> records;
  HeaderHandler handler(records, metadata, loan);
  rapidjson::MemoryStream stream(header.data(), header.size());
  constexpr unsigned kFlags =
      rapidjson::kParseIterativeFlag | rapidjson::kParseValidateEncodingFlag;
  const rapidjson::ParseResult parsed = rapidjson::Reader().Parse<kFlags>(stream, handler);
  if (std::ssize(records) > kMaxEntries) return TooLarge("has over ", kMaxEntries, " tensors");
  if (!parsed.IsError()) return records;
  return Invalid("the header is malformed at byte ", parsed.Offset(), ": ",
                 rapidjson::GetParseError_En(parsed.Code()));
}

absl::Status CheckOffsets(const Record& record, int64_t data_bytes) {
  const Shape offsets = record.offsets.value_or(Shape());
  if (offsets.size() != 2 || offsets[0] > offsets[1]) return Invalid("data_offsets is not a range");
  if (offsets[1] <= data_bytes) return absl::OkStatus();
  return Invalid("is truncated: it ends at byte ", offsets[1], " of the data, and there are ",
                 data_bytes);
}

absl::StatusOr<StoredArray> ArrayOf(const Record& record, int64_t data_offset) {
  TDREDUCE_ASSIGN_OR_RETURN(const DType dtype, ParseSafetensorsCode(record.dtype));
  if (!record.shape) return Invalid("shape is not a list of at most ", kMaxRank, " sizes");
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(*record.shape).status());
  const Tensor tensor{dtype, *record.shape};
  if (tensor.bytes() != record.bytes()) {
    return Invalid(DTypeName(dtype), " of shape ", FormatShape(tensor.shape), " takes ",
                   tensor.bytes(), " bytes, but its data_offsets span ", record.bytes());
  }
  return StoredArray{dtype, tensor.shape, data_offset + record.begin()};
}

// The format forbids overlaps, which would let a small file stand for any amount of data, and gaps.
absl::Status CheckCoverage(std::vector<Record> records, int64_t data_bytes) {
  std::ranges::sort(records, {},
                    [](const Record& record) { return std::pair(record.begin(), record.bytes()); });
  int64_t covered = 0;
  for (const Record& record : records) {
    if (record.begin() != covered) {
      return Invalid(FormatPath(record.path), ": does not begin where the tensor before it ends");
    }
    covered += record.bytes();
  }
  if (covered != data_bytes) return Invalid("has ", data_bytes - covered, " extra bytes");
  return absl::OkStatus();
}

}  // namespace

bool LooksLikeSafetensors(std::string_view bytes) {
  return bytes.size() > kLengthBytes && bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(Bytes& file, Budget& budget,
                                                        Budget::Loan& loan) {
  uint64_t length = 0;
  if (file.size() < int64_t{kLengthBytes}) return Invalid("is truncated within its header");
  TDREDUCE_RETURN_IF_ERROR(file.Read(0, kLengthBytes, reinterpret_cast<char*>(&length)));
  if (length > uint64_t{kMaxHeaderBytes}) {
    return Invalid("is not a safetensors file: it claims a header of ", length, " bytes");
  }
  const auto data_offset = static_cast<int64_t>(kLengthBytes + length);
  const int64_t data_bytes = file.size() - data_offset;
  if (data_bytes < 0) return Invalid("is truncated within its header");
  TDREDUCE_RETURN_IF_ERROR(loan.Add(8 * data_offset));
  SafetensorsHeader result;
  TDREDUCE_ASSIGN_OR_RETURN(const std::string header, file.Text(kLengthBytes, length));
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Record> records,
                            ParseHeader(header, result.metadata, loan));
  for (const Record& record : records) {
    const absl::Status status = CheckOffsets(record, data_bytes);
    if (!status.ok()) return Within(FormatPath(record.path), status);
  }
  TDREDUCE_RETURN_IF_ERROR(CheckCoverage(records, data_bytes));

  for (const auto& [key, text] : result.metadata) {
    TDREDUCE_RETURN_IF_ERROR(budget.Keep(256 + 2 * (std::ssize(key) + std::ssize(text))));
  }
  for (const Record& record : records) {
    result.members.push_back({record.path.front(), ArrayOf(record, data_offset)});
  }
  return result;
}

absl::StatusOr<std::shared_ptr<TensorReader>> OpenMember(const std::shared_ptr<Bytes>& file,
                                                         const SafetensorsHeader::Member& member,
                                                         const OpenOptions& options) {
  if (!member.array.ok()) return member.array.status();
  return OpenArray(file, *member.array, options.files.budget());
}

absl::Status AddMembers(const std::shared_ptr<Bytes>& file, const SafetensorsHeader& header,
                        const KeyFilter& wanted, LazyValue& dict, const OpenOptions& options) {
  for (const SafetensorsHeader::Member& member : header.members) {
    if (!wanted({member.name})) continue;
    TDREDUCE_RETURN_IF_ERROR(
        AddOrSkip(member.name, OpenMember(file, member, options), dict, options));
  }
  return absl::OkStatus();
}

absl::StatusOr<Placement> PlaceSafetensors(std::span<const NamedLeaf> leaves,
                                           const Metadata& metadata) {
  TDREDUCE_RETURN_IF_ERROR(CheckDistinctNames(leaves));
  Placement placement{.offsets = std::vector<int64_t>(leaves.size())};
  std::vector<std::string> records(leaves.size());
  int64_t offset = 0;
  for (const size_t i : WidestFirst(leaves)) {
    const auto& [name, tensor] = leaves[i];
    if (name == kMetadataKey) return Invalid("safetensors reserves the key ", Quote(name));
    records[i] = absl::StrCat(JsonString(name), R"(:{"dtype":")", SafetensorsCode(tensor->dtype),
                              R"(","shape":[)", absl::StrJoin(tensor->shape, ","),
                              R"(],"data_offsets":[)", offset, ",", offset + tensor->bytes(), "]}");
    placement.offsets[i] = std::exchange(offset, offset + tensor->bytes());
  }
  if (!metadata.empty()) {
    const auto member = [](std::string* out, const auto& item) {
      absl::StrAppend(out, JsonString(item.first), ":", JsonString(item.second));
    };
    records.insert(records.begin(), absl::StrCat(JsonString(kMetadataKey), ":{",
                                                 absl::StrJoin(metadata, ",", member), "}"));
  }
  std::string json = absl::StrCat("{", absl::StrJoin(records, ","), "}");
  json.resize(RoundUp(std::ssize(json), kLengthBytes), ' ');
  const uint64_t length = json.size();
  if (length > uint64_t{kMaxHeaderBytes}) return TooLarge("too many keys for a safetensors header");
  placement.header = std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + json;
  return placement;
}

absl::Status WriteSafetensors(std::span<const NamedLeaf> leaves, std::ostream& out) {
  TDREDUCE_ASSIGN_OR_RETURN(const Placement placement, PlaceSafetensors(leaves, {}));
  out << placement.header;
  for (const size_t i : WidestFirst(leaves)) out << BytesOf(*leaves[i].tensor);
  return absl::OkStatus();
}

}  // namespace tdreduce::formats
