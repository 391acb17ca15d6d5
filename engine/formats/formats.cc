#include "engine/formats/formats.h"

#include "absl/strings/match.h"
#include "engine/formats/json.h"
#include "engine/formats/npy.h"
#include "engine/formats/npz.h"
#include "engine/formats/safetensors.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"
#include "rapidjson/encodings.h"
#include "rapidjson/memorystream.h"

namespace tdreduce::cli {
namespace {

absl::StatusOr<LazyValue> OpenValue(Format format, const std::shared_ptr<Bytes>& file,
                                    const KeyFilter& wanted, const TableOptions& tables,
                                    RowLabels& labels) {
  if (format == Format::kNpz) return OpenNpz(file, wanted);
  if (format == Format::kSafetensors) return OpenSafetensors(file, wanted);
  if (format == Format::kNpy) {
    TDREDUCE_ASSIGN_OR_RETURN(const StoredArray array, ReadNpyHeader(*file));
    return LazyValue{Tensor{array.dtype, array.shape}, {OpenArray(file, array)}};
  }
  const auto owners = std::make_shared<Owners>();
  TDREDUCE_ASSIGN_OR_RETURN(const std::string text, file->Text());
  TDREDUCE_ASSIGN_OR_RETURN(const Value value, ReadJson(text, tables, wanted, *owners, labels));
  return Lazy(value, owners);
}

absl::Status WriteNpy(const Tensor& tensor, std::ostream& out) {
  constexpr int64_t kBlockBytes = 1 << 20;
  const std::shared_ptr<Bytes> file = AsNpy(tensor);
  for (int64_t offset = 0; offset < file->size(); offset += kBlockBytes) {
    TDREDUCE_ASSIGN_OR_RETURN(const std::string block, file->Text(offset, kBlockBytes));
    out << block;
  }
  return absl::OkStatus();
}

// From protocol 2 on a pickle begins with its version. Earlier ones begin with a container or a
// class, and end in a full stop, as no JSON does.
bool LooksLikePickle(std::string_view bytes, std::string_view last_byte) {
  if (bytes.size() < 3 || LooksLikeSafetensors(bytes)) return false;
  if (bytes[0] == '\x80') return bytes[1] >= 2 && bytes[1] <= 5 && bytes[2] != '\0';
  for (const char* start : {"(dp", "(lp", "]q", "}q", "cnumpy", "ccopy_reg", "ctorch"}) {
    if (bytes.starts_with(start)) return last_byte == ".";
  }
  return false;
}

// JSON's escapes can spell half of a surrogate pair, which protobuf refuses.
absl::Status CheckKeysAreUtf8(const Value& value) {
  const auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return absl::OkStatus();
  for (const Entry& entry : dict->entries) {
    rapidjson::MemoryStream key(entry.key.data(), entry.key.size());
    for (unsigned character = 0; key.Tell() < entry.key.size();) {
      if (!rapidjson::UTF8<>::Decode(key, &character)) {
        return Invalid("the key ", Quote(entry.key), " is not valid UTF-8");
      }
    }
    TDREDUCE_RETURN_IF_ERROR(CheckKeysAreUtf8(entry.value));
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<Format> FormatOfName(const std::string& file_name) {
  if (absl::EndsWithIgnoreCase(file_name, ".json")) return Format::kJson;
  if (absl::EndsWithIgnoreCase(file_name, ".npy")) return Format::kNpy;
  if (absl::EndsWithIgnoreCase(file_name, ".npz")) return Format::kNpz;
  if (absl::EndsWithIgnoreCase(file_name, ".safetensors")) return Format::kSafetensors;
  return std::nullopt;
}

Format DetectFormat(std::string_view bytes, const std::string& file_name) {
  if (LooksLikeSafetensors(bytes)) return Format::kSafetensors;
  if (bytes.starts_with(kNpyMagic)) return Format::kNpy;
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6")) return Format::kNpz;
  return FormatOfName(file_name).value_or(Format::kJson);
}

absl::StatusOr<LazyValue> Open(Format format, const std::shared_ptr<Bytes>& file,
                               const KeyFilter& wanted, const TableOptions& tables,
                               RowLabels* labels) {
  if (file->size() == 0) return Invalid("is empty");
  TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file->Text(0, kTellingBytes));
  TDREDUCE_ASSIGN_OR_RETURN(const std::string last_byte, file->Text(file->size() - 1));
  if (start.starts_with("version https://git-lfs")) {
    return Invalid("is a Git LFS pointer, not the data; run git lfs pull");
  }
  if (LooksLikePickle(start, last_byte)) {
    return Invalid("is a Python pickle, which is never loaded; save .safetensors or .npz");
  }
  RowLabels unused;
  TDREDUCE_ASSIGN_OR_RETURN(LazyValue value, OpenValue(format, file, wanted, tables,
                                                       labels != nullptr ? *labels : unused));
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(value.layout));
  TDREDUCE_RETURN_IF_ERROR(CheckKeysAreUtf8(value.layout));
  return value;
}

absl::Status Write(Format format, const Value& value, const std::string& tensor_name,
                   std::ostream& out) {
  if (format == Format::kJson) return WriteJson(value, out);
  std::vector<NamedLeaf> leaves = Flatten(value);
  if (std::holds_alternative<Tensor>(value)) leaves.front().name = tensor_name;
  if (format == Format::kNpz) return WriteNpz(leaves, out);
  if (format == Format::kSafetensors) return WriteSafetensors(leaves, out);
  if (leaves.size() != 1) {
    return Invalid(".npy holds one tensor, and there are ", leaves.size(), "; use .npz");
  }
  return WriteNpy(*leaves.front().tensor, out);
}

}  // namespace tdreduce::cli
