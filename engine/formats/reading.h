#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/formats/contents.h"
#include "engine/formats/file_set.h"
#include "engine/formats/json.h"
#include "engine/formats/option_names.h"
#include "engine/support/status.h"

// What the reader of a format is given, and how it reports what it finds.
namespace tdreduce::formats {

// What a file tells beside its tensors.
struct Findings {
  RowLabels labels;
  std::vector<Skipped> skipped;
  Metadata metadata;
  bool is_text = false;  // Then its dtypes only tell what the numbers happened to be.
  std::string key_type;  // As in dataset/keys.h.
};

struct OpenOptions {
  FileSet& files;
  Findings& findings;
  std::string path;  // Of the file or folder.
  KeyFilter wanted;
  TableOptions tables = {};
  OptionNames names = {};
  bool as_keys = false;  // Text and dates are read as dataset/keys.h says.

  Budget& budget() const { return *files.budget(); }
};

// An error names at most this many of the skipped keys, and counts the others.
inline constexpr size_t kMaxNamedSkips = 16;

// The error for a key that is sound but holds no tensor that can be reduced. Unlike damage, it
// spoils no other key.
template <class... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// Counts in the budget all that opening and joining keep of one key: its readers, its layouts and
// the copies of its path.
absl::Status ReserveEntry(const KeyPath& path, size_t rank, Budget& budget);

// Notes a key whose error is from Unsupported. Any other error is returned, with the key.
absl::Status Skip(const KeyPath& path, const absl::Status& error, const OpenOptions& options);

// Appends an entry to a flat dict, or does as Skip.
absl::Status AddOrSkip(const std::string& key,
                       const absl::StatusOr<std::shared_ptr<TensorReader>>& reader, LazyValue& dict,
                       const OpenOptions& options);

}  // namespace tdreduce::formats
