#include "engine/formats/reading.h"

#include "engine/tensor/text.h"

namespace tdreduce::formats {

absl::Status ReserveEntry(const KeyPath& path, size_t rank, Budget& budget) {
  // budget_test.cc compares these with what malloc has handed out.
  constexpr int64_t kEntryBytes = 1280;
  constexpr int64_t kCopies = 8;
  size_t bytes = rank * sizeof(int64_t);
  for (const std::string& key : path) bytes += sizeof(std::string) + key.size();
  return budget.Keep(kEntryBytes + kCopies * static_cast<int64_t>(bytes));
}

absl::Status Skip(const KeyPath& path, const absl::Status& error, const OpenOptions& options) {
  if (!absl::IsUnimplemented(error)) return Within(FormatPath(path), error);
  TDREDUCE_RETURN_IF_ERROR(ReserveEntry(path, 0, options.budget()));
  options.findings.skipped.push_back({path, std::string(error.message())});
  return absl::OkStatus();
}

absl::Status AddOrSkip(const std::string& key,
                       const absl::StatusOr<std::shared_ptr<TensorReader>>& reader, LazyValue& dict,
                       const OpenOptions& options) {
  if (!reader.ok()) return Skip({key}, reader.status(), options);
  TDREDUCE_RETURN_IF_ERROR(ReserveEntry({key}, (*reader)->shape().size(), options.budget()));
  AddLeaf(key, *reader, dict);
  return absl::OkStatus();
}

}  // namespace tdreduce::formats
