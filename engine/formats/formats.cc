#include "engine/formats/formats.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "engine/formats/binary/npy.h"
#include "engine/formats/binary/npz.h"
#include "engine/formats/binary/safetensors.h"
#include "engine/formats/json.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"
#include "rapidjson/encodings.h"
#include "rapidjson/memorystream.h"

namespace tdreduce::formats {
namespace {

absl::StatusOr<LazyValue> OpenJson(const std::shared_ptr<Bytes>& file, const OpenOptions& options) {
  const auto owners = std::make_shared<Owners>();
  TDREDUCE_ASSIGN_OR_RETURN(const std::string text, file->Text());
  TDREDUCE_ASSIGN_OR_RETURN(
      const Value value, ReadJson(text, options.tables, options.wanted, *owners, options.labels));
  return Lazy(value, owners);
}

// For a format without nesting.
std::vector<NamedLeaf> NameLeaves(const Value& value, const std::string& tensor_name) {
  std::vector<NamedLeaf> leaves = Flatten(value);
  if (std::holds_alternative<Tensor>(value)) leaves.front().name = tensor_name;
  return leaves;
}

template <absl::Status (*kWrite)(std::span<const NamedLeaf>, std::ostream&)>
absl::Status WriteFlat(const Value& value, const std::string& tensor_name, std::ostream& out) {
  return kWrite(NameLeaves(value, tensor_name), out);
}

// Signatures are tried in this order.
constexpr std::array kFormats = {
    Format{".safetensors", /*is_text=*/false, LooksLikeSafetensors,
           [](auto& file, auto& options) { return OpenSafetensors(file, options.wanted); },
           WriteFlat<WriteSafetensors>,
           [](auto& value, auto& name, auto& metadata) -> absl::StatusOr<std::optional<Placement>> {
             return PlaceSafetensors(NameLeaves(value, name), metadata);
           }},
    Format{".npz", /*is_text=*/false, LooksLikeNpz,
           [](auto& file, auto& options) { return OpenNpz(file, options.wanted); },
           WriteFlat<WriteNpz>},
    Format{".npy", /*is_text=*/false, LooksLikeNpy,
           [](auto& file, auto& /*options*/) { return OpenNpy(file); }, WriteFlat<WriteNpy>,
           [](auto& value, auto& name, auto&) { return PlaceNpy(NameLeaves(value, name)); }},
    Format{".json", /*is_text=*/true, [](std::string_view /*start*/) { return false; }, OpenJson,
           [](auto& value, auto& /*tensor_name*/, auto& out) { return WriteJson(value, out); }},
};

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

std::span<const Format> AllFormats() { return kFormats; }

std::string AllExtensions() {
  const auto append = [](std::string* out, const Format& format) { *out += format.extension; };
  return absl::StrJoin(kFormats, ", ", append);
}

const Format* FormatOfName(const std::string& file_name) {
  for (const Format& format : kFormats) {
    if (absl::EndsWithIgnoreCase(file_name, format.extension)) return &format;
  }
  return nullptr;
}

const Format& DetectFormat(std::string_view bytes, const std::string& file_name) {
  for (const Format& format : kFormats) {
    if (format.has_signature(bytes)) return format;
  }
  const Format* const named = FormatOfName(file_name);
  return named != nullptr ? *named : *FormatOfName(".json");
}

absl::StatusOr<LazyValue> Open(const Format& format, const std::shared_ptr<Bytes>& file,
                               const OpenOptions& options) {
  if (file->size() == 0) return Invalid("is empty");
  TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file->Text(0, kTellingBytes));
  TDREDUCE_ASSIGN_OR_RETURN(const std::string last_byte, file->Text(file->size() - 1));
  if (start.starts_with("version https://git-lfs")) {
    return Invalid("is a Git LFS pointer, not the data; run git lfs pull");
  }
  if (LooksLikePickle(start, last_byte)) {
    return Invalid("is a Python pickle, which is never loaded; save .safetensors or .npz");
  }
  TDREDUCE_ASSIGN_OR_RETURN(LazyValue value, format.open(file, options));
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(value.layout));
  TDREDUCE_RETURN_IF_ERROR(CheckKeysAreUtf8(value.layout));
  return value;
}

}  // namespace tdreduce::formats
