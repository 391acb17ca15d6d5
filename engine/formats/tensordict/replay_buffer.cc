#include "engine/formats/tensordict/replay_buffer.h"

#include <algorithm>
#include <set>

#include "engine/formats/views.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::formats {
namespace {

constexpr char kStorageMetadata[] = "storage_metadata.json";

// The storage that `folder` is, or is a dict in.
absl::StatusOr<std::optional<std::string>> StorageAround(const FileTree& tree, std::string folder) {
  while (true) {
    TDREDUCE_ASSIGN_OR_RETURN(const bool is_storage, tree.Has(PathIn(folder, kStorageMetadata)));
    if (is_storage) return folder;
    const std::string outer = FolderOf(folder);
    if (outer == folder || !tree.Has(PathIn(outer, "meta.json")).value_or(false)) {
      return std::nullopt;
    }
    folder = outer;
  }
}

// How many rows along dim 0 are filled. The saved `length` counts positions in the storage's first
// `ndim` dims, but `ndim` is not saved, so each is tried. If several fit, the metadata of the
// buffer's writer decides, since it counts rows.
absl::StatusOr<int64_t> FilledRows(const FileTree& tree, const std::string& storage,
                                   const Shape& shape, int64_t length) {
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(shape).status());
  std::set<int64_t> possible;
  int64_t row_size = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (dim > 0) row_size *= shape[dim];
    if (row_size == 0) break;
    const int64_t rows = length / row_size + (length % row_size != 0 ? 1 : 0);
    if (rows == shape[0] || (rows < shape[0] && length % row_size == 0)) possible.insert(rows);
  }
  if (possible.empty()) {
    return Invalid("the replay buffer's length ", length, " does not fit its batch size ",
                   FormatShape(shape), "; only the default checkpointer's files are read");
  }
  if (possible.size() == 1) return *possible.begin();

  const std::string writer_path = PathIn(FolderOf(storage), "writer/metadata.json");
  TDREDUCE_ASSIGN_OR_RETURN(const bool has_writer, tree.Has(writer_path));
  if (has_writer) {
    Budget::Loan loan(tree.options().budget());
    TDREDUCE_ASSIGN_OR_RETURN(const JsonDocument document, tree.ReadJson(writer_path, loan));
    const JsonView writer(document);
    // The cursor starts over when the storage is full.
    const int64_t cursor =
        possible.contains(shape[0]) ? -1 : writer["cursor"].natural().value_or(-1);
    const int64_t rows = std::min(writer["write_count"].natural().value_or(cursor), shape[0]);
    if (possible.contains(rows)) return rows;
  }
  return Invalid("the replay buffer's length ", length, " may mean ", *possible.begin(), " or ",
                 *possible.rbegin(), " rows of ", FormatShape(shape),
                 ", and no writer/metadata.json tells which; save buffer[:] with memmap");
}

absl::Status KeepRows(int64_t rows, int64_t capacity, SavedEntry& entry) {
  if (!entry.skip_reason.empty()) return absl::OkStatus();
  const Shape& shape = entry.is_dict() ? entry.batch_size : entry.reader->shape();
  if (shape.empty() || shape.front() != capacity) {
    return Invalid("key ", Quote(entry.key), " lacks the replay buffer's ", capacity, " rows");
  }
  if (!entry.is_dict()) {
    entry.reader = FirstRows(entry.reader, rows);
    return absl::OkStatus();
  }
  entry.batch_size.front() = rows;
  for (SavedEntry& inner : entry.entries) TDREDUCE_RETURN_IF_ERROR(KeepRows(rows, capacity, inner));
  return absl::OkStatus();
}

// A storage of tensors that are in no TensorDict. `shape` gets the dims that they share.
absl::StatusOr<SavedEntry> ReadPytree(const FileTree& tree, const std::string& storage,
                                      JsonView tensors, Shape& shape) {
  constexpr std::string_view kSingleTensor = "_-single-tensor-_";
  const std::vector<JsonView> members = tensors.members();
  if (members.empty()) return Invalid("the replay buffer has no tensors");
  shape = members.front()["shape"].shape().value_or(Shape());
  SavedEntry dict;
  for (const JsonView tensor : members) {
    const Shape own = tensor["shape"].shape().value_or(Shape());
    shape.erase(std::ranges::mismatch(shape, own).in1, shape.end());
    const auto open = [&]() -> absl::StatusOr<std::shared_ptr<TensorReader>> {
      std::string name(tensor.key());
      std::ranges::replace(name, '.', '/');
      TDREDUCE_RETURN_IF_ERROR(CheckLeadsInside(name));
      return tree.OpenTensor(PathIn(storage, name + ".memmap"), tensor);
    };
    if (tensor.key() == kSingleTensor && members.size() == 1) {
      TDREDUCE_ASSIGN_OR_RETURN(dict.reader, open());
    } else {
      TDREDUCE_RETURN_IF_ERROR(AddTensor(open, {std::string(tensor.key())}, dict, tree.options()));
    }
  }
  if (!shape.empty()) dict.batch_size = {shape.front()};
  return dict;
}

absl::StatusOr<SavedEntry> ReadFilledPart(const FileTree& tree, const std::string& storage,
                                          const std::string& folder) {
  Budget::Loan loan(tree.options().budget());
  TDREDUCE_ASSIGN_OR_RETURN(const JsonDocument document,
                            tree.ReadJson(PathIn(storage, kStorageMetadata), loan));
  const JsonView metadata(document);
  const std::optional<int64_t> length = metadata["len"].natural();
  if (!length) return Invalid("the replay buffer's ", kStorageMetadata, " has no len");
  SavedEntry root;
  Shape shape;
  if (metadata["is_pytree"].IsTrue() && folder == storage) {
    TDREDUCE_ASSIGN_OR_RETURN(root, ReadPytree(tree, storage, metadata["metadata"], shape));
  } else {
    TDREDUCE_ASSIGN_OR_RETURN(root, ReadMemmap(tree, folder));
    shape = root.batch_size;
  }
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t rows, FilledRows(tree, storage, shape, *length));
  TDREDUCE_RETURN_IF_ERROR(KeepRows(rows, shape.front(), root));
  return root;
}

}  // namespace

absl::StatusOr<std::optional<LazyValue>> OpenTensorDictOrBuffer(const FileTree& tree,
                                                                const std::string& folder) {
  TDREDUCE_ASSIGN_OR_RETURN(const bool is_memmap, IsMemmap(tree, folder));
  std::optional<std::string> storage;
  if (is_memmap) {
    TDREDUCE_ASSIGN_OR_RETURN(storage, StorageAround(tree, folder));
  } else {
    for (const std::string& candidate : {folder, PathIn(folder, "storage")}) {
      TDREDUCE_ASSIGN_OR_RETURN(const bool found, tree.Has(PathIn(candidate, kStorageMetadata)));
      if (found) storage = candidate;
    }
    if (!storage) return std::nullopt;
  }
  TDREDUCE_ASSIGN_OR_RETURN(const SavedEntry root,
                            storage ? ReadFilledPart(tree, *storage, is_memmap ? folder : *storage)
                                    : ReadMemmap(tree, folder));
  TDREDUCE_ASSIGN_OR_RETURN(LazyValue value, Assemble(root, tree.options()));
  return value;
}

}  // namespace tdreduce::formats
