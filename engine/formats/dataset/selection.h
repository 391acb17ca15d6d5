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

  // A pattern that is the very name of an entry means that entry alone, which shows only once all
  // keys have been seen. True if that changes an earlier answer, so that they must be asked again.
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
      bool as_key = false;
      bool as_pattern = false;
      bool is_key_only = false;
    };

    std::map<std::string_view, Use> uses_;
    std::vector<std::string_view> wildcards_;
  };

  const DatasetOptions& options_;
  Patterns select_;
  Patterns exclude_;
};

}  // namespace tdreduce::formats
