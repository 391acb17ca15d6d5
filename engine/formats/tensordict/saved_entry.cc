#include "engine/formats/tensordict/saved_entry.h"

#include <algorithm>
#include <map>

#include "engine/formats/views.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::formats {
namespace {

absl::Status AddWanted(SavedEntry entry, const KeyPath& path, SavedEntry& dict, Budget& budget) {
  const size_t rank =
      entry.reader != nullptr ? entry.reader->shape().size() : entry.batch_size.size();
  TDREDUCE_RETURN_IF_ERROR(ReserveEntry(path, rank, budget));
  for (const std::string& name : entry.dim_names) {
    TDREDUCE_RETURN_IF_ERROR(budget.Keep(8 * (32 + std::ssize(name))));
  }
  entry.key = path.back();
  dict.entries.push_back(std::move(entry));
  return absl::OkStatus();
}

bool CanBeStacked(const SavedEntry& a, const SavedEntry& b, size_t dim) {
  if (a.reader == nullptr || b.reader == nullptr) {
    return a.is_dict() && b.is_dict() && a.batch_size == b.batch_size && dim <= a.batch_size.size();
  }
  return a.reader->dtype() == b.reader->dtype() && a.reader->shape() == b.reader->shape() &&
         dim <= a.reader->shape().size();
}

// `parts` has the entry of one key in each of the `count` members that have it.
SavedEntry StackParts(const std::vector<const SavedEntry*>& parts, size_t count, size_t dim,
                      const std::string& dim_name) {
  const SavedEntry& first = *parts.front();
  const auto is_skipped = [](const SavedEntry* part) { return !part->skip_reason.empty(); };
  if (std::ranges::all_of(parts, is_skipped)) {
    return **std::ranges::max_element(parts, {}, &SavedEntry::is_error);
  }
  SavedEntry stack{.key = first.key};
  const auto fits = [&](const SavedEntry* part) { return CanBeStacked(first, *part, dim); };
  if (parts.size() != count || !std::ranges::all_of(parts, fits)) {
    stack.skip_reason = "is not alike in all members of its lazy stack";
    return stack;
  }
  if (first.reader != nullptr) {
    Readers pieces;
    for (const SavedEntry* part : parts) pieces.push_back(part->reader);
    stack.reader = Stack(std::move(pieces), dim);
    return stack;
  }
  stack.batch_size = first.batch_size;
  stack.batch_size.insert(stack.batch_size.begin() + dim, static_cast<int64_t>(count));
  if (!first.dim_names.empty() || !dim_name.empty()) {
    stack.dim_names = first.dim_names;
    stack.dim_names.resize(first.batch_size.size());
    stack.dim_names.insert(stack.dim_names.begin() + dim, dim_name);
  }
  std::vector<std::vector<const SavedEntry*>> entries;
  std::map<std::string_view, size_t> entry_at;
  for (const SavedEntry* part : parts) {
    for (const SavedEntry& entry : part->entries) {
      const auto [known, is_new] = entry_at.try_emplace(entry.key, entries.size());
      (is_new ? entries.emplace_back() : entries[known->second]).push_back(&entry);
    }
  }
  for (const auto& entry : entries)
    stack.entries.push_back(StackParts(entry, count, dim, dim_name));
  return stack;
}

// Nothing if the entry has no tensor.
std::optional<Value> AssembleEntry(const SavedEntry& entry, KeyPath& path, Readers& readers,
                                   std::vector<Skipped>& skipped) {
  if (entry.reader != nullptr) {
    readers.push_back(entry.reader);
    return Tensor{entry.reader->dtype(), entry.reader->shape()};
  }
  if (!entry.is_dict()) {
    skipped.push_back({.path = path, .reason = entry.skip_reason, .is_error = entry.is_error});
    return std::nullopt;
  }
  TensorDict dict{entry.batch_size, entry.dim_names, {}};
  for (const SavedEntry& inner : entry.entries) {
    path.push_back(inner.key);
    std::optional<Value> value = AssembleEntry(inner, path, readers, skipped);
    if (value) dict.entries.push_back({inner.key, *std::move(value)});
    path.pop_back();
  }
  if (dict.entries.empty() && !path.empty()) return std::nullopt;
  return dict;
}

}  // namespace

absl::StatusOr<SavedEntry> SavedDict(JsonView batch_size, JsonView names) {
  const std::optional<Shape> shape = batch_size.shape();
  if (!shape) return Invalid("the batch size is not a list of at most ", kMaxRank, " sizes");
  SavedEntry dict{.batch_size = *shape};
  const std::vector<JsonView> items = names.items();
  if (std::ranges::all_of(items, [](JsonView name) { return name.text().empty(); })) return dict;
  if (items.size() != shape->size()) return Invalid("the dim names do not suit the batch size");
  for (const JsonView name : items) dict.dim_names.emplace_back(name.text());
  return dict;
}

SavedEntry NonTensor() { return {.skip_reason = "is not a tensor", .is_error = false}; }

bool IsNonTensorClass(std::string_view name) {
  if (name.starts_with("<class '") && !name.starts_with("<class 'tensordict.")) return false;
  return name.find("NonTensor") != name.npos || name.find("MetaData") != name.npos;
}

absl::Status AddEntry(SavedEntry entry, const KeyPath& path, SavedEntry& dict,
                      const OpenOptions& options) {
  if (!entry.is_dict() && !options.wanted(path)) return absl::OkStatus();
  return AddWanted(std::move(entry), path, dict, options.budget());
}

absl::Status AddTensor(absl::FunctionRef<absl::StatusOr<std::shared_ptr<TensorReader>>()> open,
                       const KeyPath& path, SavedEntry& dict, const OpenOptions& options) {
  if (!options.wanted(path)) return absl::OkStatus();
  const absl::StatusOr<std::shared_ptr<TensorReader>> reader = open();
  if (!reader.ok() && !absl::IsUnimplemented(reader.status())) {
    return Within(FormatPath(path), reader.status());
  }
  return AddWanted(
      {.reader = reader.value_or(nullptr), .skip_reason = std::string(reader.status().message())},
      path, dict, options.budget());
}

absl::StatusOr<StoredArray> TorchArray(JsonView dtype, JsonView shape) {
  constexpr std::string_view kPrefix = "torch.";
  const std::string_view name = dtype.text();
  if (!name.starts_with(kPrefix)) return Invalid("has no dtype of torch");
  const std::optional<DType> parsed = ParseDType(name.substr(kPrefix.size()));
  if (!parsed) return Unsupported("has the unsupported dtype ", Quote(name));
  const std::optional<Shape> sizes = shape.shape();
  if (!sizes) return Invalid("shape is not a list of at most ", kMaxRank, " sizes");
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(*sizes).status());
  return StoredArray{*parsed, *sizes};
}

absl::StatusOr<SavedEntry> StackSaved(std::span<const SavedEntry> members, JsonView dim,
                                      JsonView dim_name) {
  const std::optional<int64_t> at = dim.natural();
  if (!at) return Invalid("a lazy stack has no stack_dim");
  if (std::ssize(dim_name.text()) > kMaxKeyBytes) return TooLarge("a dim name is too long");
  if (members.empty()) return SavedEntry{.batch_size = {0}};
  std::vector<const SavedEntry*> parts;
  parts.reserve(members.size());
  for (const SavedEntry& member : members) parts.push_back(&member);
  return StackParts(parts, parts.size(), *at, std::string(dim_name.text()));
}

absl::StatusOr<LazyValue> Assemble(const SavedEntry& root, const OpenOptions& options) {
  if (!root.skip_reason.empty()) return Invalid(root.skip_reason);
  KeyPath path;
  Readers readers;
  std::optional<Value> layout = AssembleEntry(root, path, readers, options.findings.skipped);
  return LazyValue{std::move(layout).value_or(Value()), std::move(readers)};
}

}  // namespace tdreduce::formats
