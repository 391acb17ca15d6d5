#pragma once

#include <string>
#include <vector>

#include "client/cli/options/arguments.h"

namespace tdreduce::cli {

// Applies --select and --exclude. A pattern, whose only wildcards are * and ?, matches a dotted
// name or the part of it before any dot. So "encoder" means the same in a flat checkpoint as in
// nested JSON.
class Selection {
 public:
  // `arguments` must outlive the selection.
  explicit Selection(const InputArguments& arguments)
      : arguments_(arguments),
        select_used_(arguments.select.size()),
        exclude_used_(arguments.exclude.size()) {}

  // A key that serves as an operand is not wanted, unless --select has its very name.
  bool Wants(const KeyPath& path);
  // NOT_FOUND for a pattern that no path has matched.
  absl::Status CheckAllUsed() const;

 private:
  bool IsOperand(const std::string& name) const;

  const InputArguments& arguments_;
  std::vector<bool> select_used_;  // For each pattern, whether it has matched.
  std::vector<bool> exclude_used_;
};

}  // namespace tdreduce::cli
