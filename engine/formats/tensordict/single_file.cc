#include "engine/formats/tensordict/single_file.h"

#include <map>

#include "engine/formats/tensordict/saved_entry.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

constexpr int64_t kTrailerBytes = sizeof(uint64_t);

// Where the elements end and the JSON begins.
absl::StatusOr<int64_t> ConsolidatedDataBytes(Bytes& file) {
  constexpr std::string_view kStart = R"({"cls":)";
  const int64_t end = file.size() - kTrailerBytes;
  uint64_t length = 0;
  if (end > 0) {
    TDREDUCE_RETURN_IF_ERROR(file.Read(end, kTrailerBytes, reinterpret_cast<char*>(&length)));
  }
  if (length > 0 && length <= static_cast<uint64_t>(end)) {
    const int64_t start = end - static_cast<int64_t>(length);
    TDREDUCE_ASSIGN_OR_RETURN(const std::string text, file.Text(start, kStart.size()));
    if (text == kStart) return start;
  }
  return Invalid("is truncated, or not a consolidated TensorDict");
}

class ConsolidatedReader {
 public:
  ConsolidatedReader(const std::shared_ptr<Bytes>& file, int64_t data_bytes,
                     const OpenOptions& options)
      : file_(file), data_bytes_(data_bytes), unclaimed_(data_bytes), options_(options) {}

  absl::StatusOr<SavedEntry> Read(JsonView level) {
    if (IsNonTensorClass(level["cls"].text())) return NonTensor();
    const JsonView fields = level["cls_metadata"];
    if (fields["stack_dim"].exists()) return ReadStack(level, fields);
    TDREDUCE_ASSIGN_OR_RETURN(SavedEntry dict, SavedDict(fields["batch_size"], fields["names"]));
    for (const JsonView leaf : level["leaves"].members()) {
      // A jagged tensor is kept as its values, its offsets and perhaps its lengths.
      constexpr std::string_view kJagged = "<NJT_VALUES>";
      const bool is_jagged = leaf.key().starts_with(kJagged);
      if (!is_jagged && leaf.key().starts_with("<NJT_")) continue;
      path_.emplace_back(leaf.key().substr(is_jagged ? kJagged.size() : 0));
      const auto open = [&] {
        return is_jagged ? Unsupported("is a nested tensor, which is ragged") : OpenLeaf(leaf);
      };
      TDREDUCE_RETURN_IF_ERROR(AddTensor(open, path_, dict, options_));
      path_.pop_back();
    }
    for (const JsonView other : level["non_tensors"].members()) {
      path_.emplace_back(other.key());
      TDREDUCE_RETURN_IF_ERROR(AddEntry(NonTensor(), path_, dict, options_));
      path_.pop_back();
    }
    for (const JsonView inner : InnerLevels(level)) {
      path_.emplace_back(inner.key());
      TDREDUCE_ASSIGN_OR_RETURN(SavedEntry entry, Read(inner));
      TDREDUCE_RETURN_IF_ERROR(AddEntry(std::move(entry), path_, dict, options_));
      path_.pop_back();
    }
    return dict;
  }

 private:
  static std::vector<JsonView> InnerLevels(JsonView level) {
    std::vector<JsonView> members = level.members();
    std::erase_if(members, [](JsonView member) {
      const std::string_view key = member.key();
      return key == "cls" || key == "cls_metadata" || key == "leaves" || key == "non_tensors";
    });
    return members;
  }

  absl::StatusOr<SavedEntry> ReadStack(JsonView level, JsonView fields) {
    std::vector<SavedEntry> members;
    for (const JsonView member : InnerLevels(level)) {
      if (member.key() != std::to_string(members.size())) {
        return Invalid("the members of a lazy stack are not numbered in order");
      }
      TDREDUCE_ASSIGN_OR_RETURN(members.emplace_back(), Read(member));
    }
    return StackSaved(members, fields["stack_dim"], fields["stack_dim_name"]);
  }

  // `leaf` is [dtype, shape, start, stop, padding].
  absl::StatusOr<std::shared_ptr<TensorReader>> OpenLeaf(JsonView leaf) {
    const std::vector<JsonView> parts = leaf.items();
    if (parts.size() < 3) return Invalid("lacks its dtype, shape or offset");
    TDREDUCE_ASSIGN_OR_RETURN(StoredArray array, TorchArray(parts[0], parts[1]));
    const int64_t bytes = Tensor{array.dtype, array.shape}.bytes();
    array.offset = parts[2].natural().value_or(INT64_MAX);
    // Tensors that overlap would let a small file stand for any amount of data.
    unclaimed_ -= bytes;
    if (array.offset > data_bytes_ - bytes || unclaimed_ < 0) {
      return Invalid("does not fit in the ", data_bytes_, " bytes of the data");
    }
    return OpenArray(file_, array, options_.files.budget());
  }

  const std::shared_ptr<Bytes>& file_;
  const int64_t data_bytes_;
  int64_t unclaimed_;
  const OpenOptions& options_;
  KeyPath path_;
};

class BatchedReader {
 public:
  BatchedReader(const std::shared_ptr<Bytes>& file, const SafetensorsHeader& header,
                const OpenOptions& options)
      : file_(file), options_(options) {
    for (const auto& member : header.members) unplaced_.emplace(member.name, &member);
  }

  absl::StatusOr<SavedEntry> ReadRoot(JsonView root) {
    TDREDUCE_ASSIGN_OR_RETURN(SavedEntry dict, Read(root));
    if (unplaced_.empty()) return dict;
    return Invalid("key ", Quote(unplaced_.begin()->first), " is not in tensordict's metadata");
  }

 private:
  absl::StatusOr<SavedEntry> Read(JsonView level) {
    TDREDUCE_ASSIGN_OR_RETURN(SavedEntry dict, SavedDict(level["batch_size"], level["names"]));
    for (const JsonView entry : level["keys"].members()) {
      path_.emplace_back(entry.key());
      if (entry["td"].exists()) {
        TDREDUCE_ASSIGN_OR_RETURN(SavedEntry inner, Read(entry["td"]));
        TDREDUCE_RETURN_IF_ERROR(AddEntry(std::move(inner), path_, dict, options_));
      } else if (!entry["tensor"].exists()) {
        TDREDUCE_RETURN_IF_ERROR(AddEntry(NonTensor(), path_, dict, options_));
      } else if (const auto found = unplaced_.find(entry["tensor"].text());
                 found != unplaced_.end()) {
        // A tool that drops tensors keeps the metadata, so one that is missing is no error.
        const auto open = [&] {
          return entry["unbatched"].IsTrue() ? Unsupported("is an UnbatchedTensor")
                                             : OpenMember(file_, *found->second, options_);
        };
        TDREDUCE_RETURN_IF_ERROR(AddTensor(open, path_, dict, options_));
        unplaced_.erase(found);
      }
      path_.pop_back();
    }
    return dict;
  }

  const std::shared_ptr<Bytes>& file_;
  const OpenOptions& options_;
  std::multimap<std::string_view, const SafetensorsHeader::Member*> unplaced_;
  KeyPath path_;
};

}  // namespace

bool LooksLikeConsolidated(Bytes& file) { return ConsolidatedDataBytes(file).ok(); }

absl::StatusOr<LazyValue> OpenConsolidated(const std::shared_ptr<Bytes>& file,
                                           const OpenOptions& options) {
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t data_bytes, ConsolidatedDataBytes(*file));
  Budget::Loan loan(options.budget());
  const absl::StatusOr<JsonDocument> document =
      JsonDocument::Parse(*PartOf(file, data_bytes, file->size() - kTrailerBytes - data_bytes),
                          JsonDocument::Form::kMetadata, options.budget(), loan);
  if (!document.ok()) return Within("the metadata", document.status());
  TDREDUCE_ASSIGN_OR_RETURN(
      const SavedEntry root,
      ConsolidatedReader(file, data_bytes, options).Read(JsonView(*document)));
  return Assemble(root, options);
}

absl::StatusOr<LazyValue> OpenBatchedSafetensors(const std::shared_ptr<Bytes>& file,
                                                 const SafetensorsHeader& header,
                                                 const OpenOptions& options) {
  Budget::Loan loan(options.budget());
  const absl::StatusOr<JsonDocument> document =
      JsonDocument::Parse(*BytesAt(header.metadata.at(kTensorDictMetadataKey)),
                          JsonDocument::Form::kMetadata, options.budget(), loan);
  if (!document.ok()) return Within("tensordict's metadata", document.status());
  const JsonView metadata(*document);
  if (metadata["version"].natural() != 1)
    return Invalid("tensordict's metadata is not of version 1");
  TDREDUCE_ASSIGN_OR_RETURN(const SavedEntry root,
                            BatchedReader(file, header, options).ReadRoot(metadata["root"]));
  return Assemble(root, options);
}

}  // namespace tdreduce::formats
