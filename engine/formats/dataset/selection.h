#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/formats/dataset.h"

namespace tdreduce::formats {

// Applies select and exclude. A pattern, whose only wildcards are * and ?, matches a dotted name or
// the part of it before any dot. So "encoder" means the same in a flat checkpoint as in nested
// JSON.
class Selection {
 public:
  // `options` must outlive the selection.
  explicit Selection(const DatasetOptions& options)
      : options_(options), select_(options.select), exclude_(options.exclude) {}

  bool Wants(const KeyPath& path);

  // A pattern that is exactly the name of an entry means that entry alone, which shows only once
  // all keys have been seen. Returns true if that changes an earlier answer of Wants. The files
  // must then be opened again.
  bool PreferExactKeys();

  // The patterns that no path has matched.
  std::vector<std::string> Unmatched() const;
  // NOT_FOUND if there is one.
  absl::Status CheckAllUsed() const;

 private:
  class Patterns {
   public:
    explicit Patterns(const std::vector<std::string>& texts);

    bool MatchAny(const KeyPath& path, const std::string& name);
    bool PreferExactKeys();
    std::vector<std::string> Unmatched() const;

   private:
    struct Use {
      bool as_key = false;       // It has matched as the exact name of an entry.
      bool as_pattern = false;   // It has matched by a wildcard, or as part of a key.
      bool is_key_only = false;  // It did both, so from now on only the first counts.
    };

    std::map<std::string_view, Use> uses_;
    std::vector<std::string_view> wildcards_;
  };

  const DatasetOptions& options_;
  Patterns select_;
  Patterns exclude_;
};

}  // namespace tdreduce::formats
