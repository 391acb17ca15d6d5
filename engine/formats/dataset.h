#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/formats/file_set.h"
#include "engine/formats/json.h"
#include "engine/formats/option_names.h"
#include "engine/formats/tensor_reader.h"

// Files, folders and globs as one value. docs/files.md has the rules.
//
//   FileSet files(file_system, allowance);
//   Dataset input = OpenDataset(files, paths, options);
//   ... input.value.layout goes into a request, and input.value.readers[leaf] gives its boxes ...
//   files.Verify();
namespace tdreduce::formats {

// How several paths make one value. With kAuto their keys and shapes decide.
enum class Joining : uint8_t { kAuto, kConcat, kStack };

// What the tensors are for. Integers that are all 0 or 1 serve as a mask, and JSON's 1.0 as 1.
// A scatter's source has rows of its own. Keys are an index that may also be text or dates.
enum class Role : uint8_t { kNumbers, kMask, kIndex, kSource, kKeys };

struct Dataset;

struct DatasetOptions {
  // Patterns for keys: a dotted name, its part before any dot, or either with * and ?. A pattern
  // that is exactly the name of an entry means that entry alone. One that matches no key gives
  // NOT_FOUND, except in an operand.
  std::vector<std::string> select = {};
  std::vector<std::string> exclude = {};
  // Puts the patterns that match no key into `unmatched` instead.
  bool allow_unmatched = false;
  // The names of tensors that serve as a mask or the like. They are left out, unless `select` has
  // that very name.
  std::vector<std::string> operand_keys = {};
  // If set, the value is the one tensor of this dotted name, and the three lists are not used.
  std::optional<std::string> key = std::nullopt;

  Joining joining = Joining::kAuto;
  // Replaces the batch size that the files give, if they do.
  std::optional<int> batch_dims = std::nullopt;
  Orient orient = Orient::kDetect;
  // Whether keys that hold no supported tensor go into `skipped`. Otherwise an error names them.
  bool skip_unsupported = false;

  Role role = Role::kNumbers;
  // Makes this an operand of that dataset, such as its mask. If both have row labels, the operand's
  // rows are put in that dataset's order.
  const Dataset* applies_to = nullptr;
  // If set, rows follow this dataset instead, as a scatter's index follows its source.
  const Dataset* rows_of = nullptr;

  OptionNames names = {};
};

struct Dataset {
  // The layout has the batch size and the dim names. A reader that fails gives DATA_LOSS with the
  // file and the key, or else an error of the Allowance.
  LazyValue value;
  std::vector<Skipped> skipped = {};
  std::vector<std::string> unmatched = {};
  Metadata metadata = {};  // Of safetensors. Where files disagree, the first one's.
  std::string name = {};   // For messages, such as "a.npy to z.npy".
  // How the paths were joined, such as "stacked 2 files ...". Empty for a single one.
  std::string summary = {};
  bool is_text = false;  // Whether it is all from JSON, whose dtypes are only inferred.
  RowLabels labels = {};
  int label_dim = 0;          // The dim of the labels: 1 if files were stacked.
  std::string key_type = {};  // With Role::kKeys, as in dataset/keys.h.
};

// Reads headers, and all of JSON. A path that does not exist is tried as a glob. Errors name the
// file, and are NOT_FOUND, INVALID_ARGUMENT, RESOURCE_EXHAUSTED past a limit, DATA_LOSS if a file
// changes, or those of the FileSystem and the Allowance.
absl::StatusOr<Dataset> OpenDataset(FileSet& files, std::span<const std::string> paths,
                                    const DatasetOptions& options = {});

}  // namespace tdreduce::formats
