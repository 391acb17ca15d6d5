#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/options/arguments.h"
#include "engine/formats/dataset.h"

namespace tdreduce::cli {

// The tensors of a command, opened but not yet read. A read that fails gives DATA_LOSS, and names
// its file.
struct Input {
  formats::LazyValue value;
  std::optional<formats::LazyValue> mask;
  std::optional<formats::LazyValue> weights;
  std::optional<formats::LazyValue> reset;
  std::optional<formats::LazyValue> index;  // Always a tensor.
  std::optional<formats::LazyValue> src;
  std::shared_ptr<formats::FileSet> files;
  // As in the Dataset of `value`.
  std::string name;
  std::vector<formats::Skipped> skipped;
  formats::Metadata metadata;
  bool is_json = false;  // Whether all of `value` is from JSON.
  std::string key_type;  // As in the Dataset of `index`.

  // With --on-server, only this, `skipped`, `key_type` and the layout of `value` are set.
  struct OnServer {
    ServerPath path;
    Value outline;  // The layout as the server gave it.
  };
  std::optional<OnServer> on_server = std::nullopt;
};

// The paths, where none or "-" is standard input, which `files` then adopts.
absl::StatusOr<std::vector<std::string>> ResolveStandardInput(std::vector<std::string> paths,
                                                              formats::FileSet& files);

// For the main input, with errors that name the CLI's options.
formats::DatasetOptions DatasetOptionsOf(const InputArguments& arguments);

// Opens the input and its operands. Errors name the file. Says on standard error how it joined
// several files.
absl::StatusOr<Input> OpenInput(const InputArguments& arguments);

}  // namespace tdreduce::cli
