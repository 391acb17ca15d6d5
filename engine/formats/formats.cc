#include "engine/formats/formats.h"

#include <array>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "engine/formats/binary/checkpoint.h"
#include "engine/formats/binary/npy.h"
#include "engine/formats/binary/npz.h"
#include "engine/formats/binary/safetensors.h"
#include "engine/formats/foreign.h"
#include "engine/formats/json/reader.h"
#include "engine/formats/tensordict/replay_buffer.h"
#include "engine/formats/tensordict/single_file.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::formats {
namespace {

absl::StatusOr<LazyValue> OpenSafetensors(const std::shared_ptr<Bytes>& file,
                                          const OpenOptions& options) {
  Budget::Loan loan(options.budget());
  TDREDUCE_ASSIGN_OR_RETURN(const SafetensorsHeader header,
                            ReadSafetensorsHeader(*file, options.budget(), loan));
  options.findings.metadata = header.metadata;
  if (header.metadata.contains(kTensorDictMetadataKey)) {
    return OpenBatchedSafetensors(file, header, options);
  }
  LazyValue dict{Value(std::in_place_type<TensorDict>)};
  TDREDUCE_RETURN_IF_ERROR(AddMembers(file, header, options.wanted, dict, options));
  return dict;
}

// NumPy's arrays, or else the folders of a TensorDict. Writes to a TensorDict that is mapped from
// an archive leave its checksums as they were, so tensordict does not verify them either.
absl::StatusOr<LazyValue> OpenArchive(const std::shared_ptr<Bytes>& file,
                                      const OpenOptions& options) {
  TDREDUCE_ASSIGN_OR_RETURN(const ZipArchive archive,
                            ZipArchive::Open(file, options.files.budget()));
  std::map<std::string_view, const zip_stat_t*> members;
  for (const zip_stat_t& member : archive.members()) members[member.name] = &member;
  const auto open = [&](const std::string& path) -> absl::StatusOr<std::shared_ptr<Bytes>> {
    const auto member = members.find(path);
    if (member == members.end()) return absl::NotFoundError("is not in the archive");
    TDREDUCE_RETURN_IF_ERROR(options.budget().Keep(512));
    if (!path.ends_with(".memmap")) return archive.Unpack(*member->second);
    TDREDUCE_ASSIGN_OR_RETURN(std::shared_ptr<Bytes> bytes, archive.InPlace(*member->second));
    TDREDUCE_RETURN_IF_ERROR(options.budget().Keep(std::ssize(options.path)));
    options.files.Watch(options.path + ": " + QuotePath(path), bytes);
    return bytes;
  };
  TDREDUCE_ASSIGN_OR_RETURN(std::optional<LazyValue> saved,
                            OpenTensorDictOrBuffer(FileTree(open, options), ""));
  return saved ? *std::move(saved) : OpenNpz(archive, options);
}

template <JsonDocument::Form kForm>
absl::StatusOr<LazyValue> OpenJson(const std::shared_ptr<Bytes>& file, const OpenOptions& options) {
  Budget::Loan loan(options.budget());
  absl::StatusOr<JsonDocument> document = JsonDocument::Parse(*file, kForm, options.budget(), loan);
  if (!document.ok() && !absl::EndsWithIgnoreCase(options.path, ".json")) {
    TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file->Text(0, kTellingBytes));
    TDREDUCE_RETURN_IF_ERROR(CheckNotTextTable(start, options.path));
  }
  TDREDUCE_RETURN_IF_ERROR(document.status());
  if (const JsonView root(*document); IsCheckpointIndex(root)) {
    return OpenIndexedCheckpoint(FolderOf(options.path), root, options);
  }
  return ReadJson(*document, options);
}

template <bool (*kBegins)(std::string_view)>
bool Begins(std::string_view start, Bytes& /*file*/) {
  return kBegins(start);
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

// Signatures are tried in this order. A consolidated file is first, since it begins with elements,
// which can look like anything.
constexpr std::array kFormats = {
    Format{".td", /*is_text=*/false,
           [](auto /*start*/, auto& file) { return LooksLikeConsolidated(file); }, OpenConsolidated,
           nullptr},
    Format{".safetensors", /*is_text=*/false, Begins<LooksLikeSafetensors>, OpenSafetensors,
           WriteFlat<WriteSafetensors>,
           [](auto& value, auto& name, auto& metadata) -> absl::StatusOr<std::optional<Placement>> {
             return PlaceSafetensors(NameLeaves(value, name), metadata);
           }},
    Format{".npz", /*is_text=*/false, Begins<LooksLikeZip>, OpenArchive, WriteFlat<WriteNpz>},
    Format{".tdz", /*is_text=*/false, Begins<LooksLikeZip>, OpenArchive, nullptr},
    Format{".npy", /*is_text=*/false, Begins<LooksLikeNpy>, OpenNpy, WriteFlat<WriteNpy>,
           [](auto& value, auto& name, auto&) { return PlaceNpy(NameLeaves(value, name)); }},
    Format{".json", /*is_text=*/true, nullptr, OpenJson<JsonDocument::Form::kData>,
           [](auto& value, auto& /*tensor_name*/, auto& out) { return WriteJson(value, out); }},
    Format{".jsonl", /*is_text=*/true, nullptr, OpenJson<JsonDocument::Form::kLines>, nullptr},
    Format{".ndjson", /*is_text=*/true, nullptr, OpenJson<JsonDocument::Form::kLines>, nullptr},
};

const Format* FormatWithExtension(const std::string& file_name) {
  for (const Format& format : kFormats) {
    if (absl::EndsWithIgnoreCase(file_name, format.extension)) return &format;
  }
  return nullptr;
}

// A file that cannot be read has no signature, and fails again when it is opened.
bool HasSignature(const Format& format, Bytes& file) {
  return format.has_signature != nullptr &&
         format.has_signature(file.Text(0, kTellingBytes).value_or(""), file);
}

// JSON's escapes can spell half of a surrogate pair, which protobuf refuses.
absl::Status CheckIsUtf8(const char* what, const std::string& text) {
  if (IsUtf8(text)) return absl::OkStatus();
  return Invalid("the ", what, " ", Quote(text), " is not valid UTF-8");
}

absl::Status CheckKeysAreUtf8(const Value& value) {
  const auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return absl::OkStatus();
  for (const std::string& name : dict->dim_names) {
    TDREDUCE_RETURN_IF_ERROR(CheckIsUtf8("dim name", name));
  }
  for (const Entry& entry : dict->entries) {
    TDREDUCE_RETURN_IF_ERROR(CheckIsUtf8("key", entry.key));
    TDREDUCE_RETURN_IF_ERROR(CheckKeysAreUtf8(entry.value));
  }
  return absl::OkStatus();
}

}  // namespace

std::span<const Format> AllFormats() { return kFormats; }

std::string AllExtensions() {
  std::vector<const char*> extensions;
  for (const Format& format : kFormats) {
    if (format.write != nullptr) extensions.push_back(format.extension);
  }
  return absl::StrJoin(extensions, ", ");
}

const Format* FormatOfName(const std::string& file_name) {
  const Format* const format = FormatWithExtension(file_name);
  return format != nullptr && format->write != nullptr ? format : nullptr;
}

const Format& DetectFormat(Bytes& file, const std::string& file_name) {
  const Format* const named = FormatWithExtension(file_name);
  if (named != nullptr && HasSignature(*named, file)) return *named;
  for (const Format& format : kFormats) {
    if (HasSignature(format, file)) return format;
  }
  return named != nullptr ? *named : *FormatWithExtension(".json");
}

absl::StatusOr<LazyValue> Open(const Format& format, const std::shared_ptr<Bytes>& file,
                               const OpenOptions& options) {
  if (file->size() == 0) return Invalid("is empty");
  if (!HasSignature(format, *file)) TDREDUCE_RETURN_IF_ERROR(CheckNotForeign(*file, options.path));
  return Checked(format.open(file, options), options.findings);
}

absl::StatusOr<LazyValue> Checked(absl::StatusOr<LazyValue> value, const Findings& findings) {
  // If the whole file is unsupported there is nothing to skip.
  if (absl::IsUnimplemented(value.status())) return Invalid(value.status().message());
  TDREDUCE_RETURN_IF_ERROR(value.status());
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(value->layout));
  TDREDUCE_RETURN_IF_ERROR(CheckKeysAreUtf8(value->layout));
  for (const Skipped& skipped : findings.skipped) {
    TDREDUCE_RETURN_IF_ERROR(CheckIsUtf8("key", DottedName(skipped.path)));
  }
  for (const auto& [key, text] : findings.metadata) {
    TDREDUCE_RETURN_IF_ERROR(CheckIsUtf8("metadata", key));
    TDREDUCE_RETURN_IF_ERROR(CheckIsUtf8("metadata", text));
  }
  return value;
}

}  // namespace tdreduce::formats
