#include "engine/formats/tensordict/memmap.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

constexpr char kMetaName[] = "meta.json";

// The file name that tensordict gives a key. Slashes, "." and ".." are escaped, so it never leads
// to another folder.
std::string Escaped(std::string_view key) {
  constexpr std::string_view kUnsafe = "/<>:\"|?*\\ %";
  const bool is_dots = key == "." || key == "..";
  std::string name = key.empty() ? "%" : "";
  for (const char c : key) {
    const bool escapes = is_dots || absl::ascii_iscntrl(c) || kUnsafe.find(c) != kUnsafe.npos;
    name += escapes ? "%" + absl::AsciiStrToUpper(absl::BytesToHexString({&c, 1})) : std::string{c};
  }
  return name;
}

class MemmapReader {
 public:
  explicit MemmapReader(const FileTree& tree) : tree_(tree), options_(tree.options()) {}

  absl::StatusOr<SavedEntry> Read(const std::string& folder, int depth) {
    // A stack or a tensorclass takes a level without a key.
    if (depth > 2 * kMaxDepth) return TooLarge("folders are nested over ", 2 * kMaxDepth, " deep");
    // Keys that name one folder twice would double the work at each level.
    if (!visited_.insert(folder).second) return Invalid(FormatPath(path_), ": duplicate key");
    TDREDUCE_RETURN_IF_ERROR(options_.budget().Keep(1024 + std::ssize(folder)));
    Budget::Loan loan(options_.budget());
    TDREDUCE_ASSIGN_OR_RETURN(const JsonDocument document,
                              tree_.ReadJson(PathIn(folder, kMetaName), loan));
    const JsonView meta(document);
    if (const int64_t version = meta["_format_version"].natural().value_or(1); version != 1) {
      return Invalid("has version ", version, " of tensordict's format; expected 1");
    }
    if (completed_save_.empty()) completed_save_ = meta["_completed_save"].text();
    if (IsNonTensorClass(meta["_type"].text())) return NonTensor();
    if (!meta["_tensordict"].exists()) {
      const std::string fields = PathIn(folder, "_tensordict");
      TDREDUCE_ASSIGN_OR_RETURN(const bool is_tensorclass, tree_.Has(PathIn(fields, kMetaName)));
      if (is_tensorclass) return Read(fields, depth + 1);
    }
    if (meta["stack_dim"].natural()) return ReadStack(folder, meta, depth);
    if (!meta["shape"].exists() || meta["custom_op"].Is(JsonView::Kind::kText)) {
      return SavedEntry{.skip_reason = "is a view of another TensorDict; save its .contiguous()"};
    }
    return ReadDict(folder, meta, depth);
  }

 private:
  absl::StatusOr<SavedEntry> ReadDict(const std::string& folder, JsonView meta, int depth) {
    TDREDUCE_ASSIGN_OR_RETURN(SavedEntry dict, SavedDict(meta["shape"], meta["_names"]));
    // The dict's own fields lie among its entries, and are no objects.
    for (const JsonView entry : meta.members()) {
      if (!entry.Is(JsonView::Kind::kObject)) continue;
      path_.emplace_back(entry.key());
      if (entry["type"].exists()) {
        TDREDUCE_ASSIGN_OR_RETURN(const std::string name,
                                  NameOf(folder, entry.key(), "/meta.json"));
        TDREDUCE_ASSIGN_OR_RETURN(SavedEntry inner, Read(PathIn(folder, name), depth + 1));
        TDREDUCE_RETURN_IF_ERROR(AddEntry(std::move(inner), path_, dict, options_));
      } else {
        const auto open = [&]() -> absl::StatusOr<std::shared_ptr<TensorReader>> {
          if (entry["is_nested"].IsTrue())
            return Unsupported("is a nested tensor, which is ragged");
          TDREDUCE_ASSIGN_OR_RETURN(const std::string name, NameOf(folder, entry.key(), ".memmap"));
          return tree_.OpenTensor(PathIn(folder, name + ".memmap"), entry);
        };
        TDREDUCE_RETURN_IF_ERROR(AddTensor(open, path_, dict, options_));
      }
      path_.pop_back();
    }
    return dict;
  }

  // The members are numbered folders. If a longer stack was saved here before, its last ones are
  // still there, and a save that was completed says how many count.
  absl::StatusOr<SavedEntry> ReadStack(const std::string& folder, JsonView meta, int depth) {
    const bool is_counted = !completed_save_.empty() && meta["save_id"].text() == completed_save_;
    const std::optional<int64_t> count = is_counted ? meta["num_members"].natural() : std::nullopt;
    std::vector<SavedEntry> members;
    while (std::ssize(members) != count) {
      const std::string member = PathIn(folder, std::to_string(members.size()));
      TDREDUCE_ASSIGN_OR_RETURN(const bool exists, tree_.Has(PathIn(member, kMetaName)));
      if (!exists && !count) break;
      TDREDUCE_ASSIGN_OR_RETURN(members.emplace_back(), Read(member, depth + 1));
    }
    return StackSaved(members, meta["stack_dim"], meta["stack_dim_name"]);
  }

  // The name under which a key was saved: the escaped one or, if that file is missing, the bare
  // key, as older versions of tensordict wrote it. A key that could lead to another folder is never
  // bare.
  absl::StatusOr<std::string> NameOf(const std::string& folder, std::string_view key,
                                     const char* suffix) const {
    std::string name = Escaped(key);
    if (name == key || key.find_first_of(std::string_view("/\0", 2)) != key.npos ||
        key.find_first_not_of('.') == key.npos) {
      return name;
    }
    TDREDUCE_ASSIGN_OR_RETURN(const bool exists, tree_.Has(PathIn(folder, name + suffix)));
    return exists ? name : std::string(key);
  }

  const FileTree& tree_;
  const OpenOptions& options_;
  KeyPath path_;
  std::set<std::string> visited_;
  std::string completed_save_;
};

}  // namespace

absl::StatusOr<bool> FileTree::Has(const std::string& path) const {
  const absl::Status status = open_(path).status();
  if (status.ok() || absl::IsNotFound(status)) return status.ok();
  return Within(QuotePath(path), status);
}

absl::StatusOr<JsonDocument> FileTree::ReadJson(const std::string& path, Budget::Loan& loan) const {
  const absl::StatusOr<std::shared_ptr<Bytes>> file = open_(path);
  if (!file.ok()) return Within(QuotePath(path), file.status());
  absl::StatusOr<JsonDocument> document =
      JsonDocument::Parse(**file, JsonDocument::Form::kMetadata, options_.budget(), loan);
  if (!document.ok()) return Within(QuotePath(path), document.status());
  return document;
}

absl::StatusOr<std::shared_ptr<TensorReader>> FileTree::OpenTensor(const std::string& path,
                                                                   JsonView entry) const {
  TDREDUCE_ASSIGN_OR_RETURN(const StoredArray array, TorchArray(entry["dtype"], entry["shape"]));
  const Tensor tensor{array.dtype, array.shape};
  if (tensor.bytes() == 0) return ReaderOf(tensor);  // It has no file.
  const absl::StatusOr<std::shared_ptr<Bytes>> file = open_(path);
  if (!file.ok()) return Within(QuotePath(path), file.status());
  // A longer file is what a smaller tensor leaves when it is saved over a larger one.
  if ((*file)->size() < tensor.bytes()) {
    return Invalid("is truncated: ", DTypeName(tensor.dtype), " of shape ",
                   FormatShape(tensor.shape), " takes ", tensor.bytes(), " bytes, and there are ",
                   (*file)->size());
  }
  return OpenArray(*file, array, options_.files.budget());
}

absl::StatusOr<bool> IsMemmap(const FileTree& tree, const std::string& folder) {
  TDREDUCE_ASSIGN_OR_RETURN(const bool exists, tree.Has(PathIn(folder, kMetaName)));
  if (!exists) return false;
  Budget::Loan loan(tree.options().budget());
  TDREDUCE_ASSIGN_OR_RETURN(const JsonDocument meta,
                            tree.ReadJson(PathIn(folder, kMetaName), loan));
  return JsonView(meta)["_type"].text().starts_with("<class ");
}

absl::StatusOr<SavedEntry> ReadMemmap(const FileTree& tree, const std::string& folder) {
  return MemmapReader(tree).Read(folder, 0);
}

}  // namespace tdreduce::formats
