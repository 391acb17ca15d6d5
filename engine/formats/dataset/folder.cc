#include "engine/formats/dataset/folder.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "engine/formats/binary/checkpoint.h"
#include "engine/formats/foreign.h"
#include "engine/formats/formats.h"
#include "engine/formats/tensordict/replay_buffer.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

using Names = std::vector<std::string>;

// The folder's names in sorted order, without hidden ones such as the ._NAME that macOS leaves
// beside each file.
absl::StatusOr<Names> NamesIn(const std::string& folder, FileSet& files) {
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<FolderEntry> entries, files.List(folder));
  Names names;
  for (FolderEntry& entry : entries) {
    if (!entry.name.starts_with('.')) names.push_back(std::move(entry.name));
  }
  return names;
}

Names EndingIn(Names names, std::string_view end) {
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(end); });
  return names;
}

absl::StatusOr<LazyValue> OpenFileIn(const std::string& folder, const std::string& name,
                                     OpenOptions options) {
  options.path = PathIn(folder, name);
  const absl::StatusOr<std::shared_ptr<Bytes>> file = options.files.OpenRegular(options.path);
  if (!file.ok()) return Within(Quote(name), file.status());
  absl::StatusOr<LazyValue> value = Open(DetectFormat(**file, name), *file, options);
  if (!value.ok()) return Within(Quote(name), value.status());
  return value;
}

// In the cache, a repository keeps each revision in snapshots/, and refs/main names one of them.
absl::StatusOr<std::string> MainSnapshot(const std::string& repository, FileSet& files) {
  constexpr int64_t kMostRevisionBytes = 128;
  const std::string snapshots = PathIn(repository, "snapshots");
  TDREDUCE_ASSIGN_OR_RETURN(const Names revisions, NamesIn(snapshots, files));
  if (revisions.size() == 1) return PathIn(snapshots, revisions.front());
  if (const auto main = files.OpenRegular(PathIn(repository, "refs/main")); main.ok()) {
    TDREDUCE_ASSIGN_OR_RETURN(std::string revision, (*main)->Text(0, kMostRevisionBytes));
    absl::StripAsciiWhitespace(&revision);
    if (std::ranges::binary_search(revisions, revision)) return PathIn(snapshots, revision);
  }
  return Invalid("has ", revisions.size(),
                 " snapshots, and refs/main names none; name one of them");
}

absl::Status RefuseFolder(const std::string& folder, const Names& names) {
  constexpr char kCause[] = "is a folder with no TensorDict, replay buffer or .safetensors file";
  const auto has = [&](const char* end) { return !EndingIn(names, end).empty(); };
  for (const char* end : {".npy", ".npz", ".jsonl", ".parquet", ".csv", ".tdz", ".td"}) {
    if (!has(end)) continue;
    return Invalid(kCause, "; name its files, as in ", ShellWord(PathIn(folder, "*") + end));
  }
  if (has(".bin") || has(".pt") || has(".pth") || has(".ckpt") || has(".pkl")) {
    return Invalid(kCause, ", and pickles are never loaded; save the model as .safetensors");
  }
  return Invalid(kCause, "; name a file or a folder in it, or several with a glob");
}

absl::StatusOr<LazyValue> OpenModel(std::string folder, const OpenOptions& options) {
  TDREDUCE_ASSIGN_OR_RETURN(Names names, NamesIn(folder, options.files));
  if (std::ranges::binary_search(names, "snapshots") && EndingIn(names, ".safetensors").empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(folder, MainSnapshot(folder, options.files));
    TDREDUCE_ASSIGN_OR_RETURN(names, NamesIn(folder, options.files));
  }
  // These are what transformers and diffusers load, whatever variants lie beside them.
  for (const std::string model : {"model", "diffusion_pytorch_model"}) {
    for (const std::string& name : {model + ".safetensors", model + ".safetensors.index.json"}) {
      if (std::ranges::binary_search(names, name)) return OpenFileIn(folder, name, options);
    }
  }
  const Names indexes = EndingIn(names, ".safetensors.index.json");
  if (indexes.size() == 1) return OpenFileIn(folder, indexes.front(), options);
  if (indexes.size() > 1) {
    return Invalid("has several checkpoints; name the index of one, such as ", Quote(indexes[0]));
  }
  const Names shards = EndingIn(names, ".safetensors");
  if (shards.empty()) return RefuseFolder(folder, names);
  if (shards.size() == 1 && shards.front().find("-of-") == std::string::npos) {
    return OpenFileIn(folder, shards.front(), options);
  }
  return Checked(OpenCheckpoint(folder, shards, options), options.findings);
}

}  // namespace

absl::StatusOr<LazyValue> OpenFolder(const OpenOptions& options) {
  const FileTree tree([&](const std::string& path) { return options.files.OpenRegular(path); },
                      options);
  absl::StatusOr<std::optional<LazyValue>> saved = OpenTensorDictOrBuffer(tree, options.path);
  if (!saved.ok()) return Checked(saved.status(), options.findings);
  std::optional<LazyValue>& value = *saved;
  return value ? Checked(*std::move(value), options.findings) : OpenModel(options.path, options);
}

}  // namespace tdreduce::formats
