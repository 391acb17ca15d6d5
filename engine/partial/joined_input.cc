#include "engine/partial/joined_input.h"

#include <algorithm>

#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// A node with its places in the map and in its parent, and its entry in an outline.
constexpr int64_t kBytesPerNode = sizeof(JoinedInput::Node) + 80 + sizeof(Entry);

const Shape& SizesOf(const InputTree::Node& node) {
  return node.dict != nullptr ? node.dict->batch_size : node.tensor->shape;
}

JoinedInput::Node NodeLike(const InputTree::Node& node, int32_t parent) {
  JoinedInput::Node added{.key = std::string(node.key), .parent = parent, .shape = SizesOf(node)};
  if (node.tensor != nullptr) added.dtype = node.tensor->dtype;
  if (node.dict != nullptr) added.dim_names = node.dict->dim_names;
  return added;
}

int64_t MemoryOf(const JoinedInput::Node& node) {
  int64_t bytes = std::ssize(node.key) + std::ssize(node.shape) * int64_t{sizeof(int64_t)};
  for (const std::string& name : node.dim_names) {
    bytes += int64_t{sizeof(std::string)} + std::ssize(name);
  }
  return kBytesPerNode + 2 * bytes;
}

bool SameNames(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  return a == b || (std::ranges::all_of(a, &std::string::empty) &&
                    std::ranges::all_of(b, &std::string::empty));
}

absl::Status CheckSameKind(const JoinedInput::Node& known, const InputTree::Node& node) {
  if (known.dtype.has_value() != (node.tensor != nullptr)) {
    return Invalid(known.dtype ? "is a dict, but was a tensor" : "is a tensor, but was a dict",
                   " before");
  }
  if (known.dtype && *known.dtype != node.tensor->dtype) {
    return Invalid("the dtype is ", DTypeName(node.tensor->dtype), ", but was ",
                   DTypeName(*known.dtype), " before");
  }
  if (!known.dtype && !SameNames(known.dim_names, node.dict->dim_names)) {
    return Invalid("the dim names are not those that it had before");
  }
  return absl::OkStatus();
}

absl::Status CheckSizes(const JoinedInput::Node& known, const Shape& shape) {
  const JoinedInput::Seam& seam = known.seam;
  bool fits = shape.size() == known.shape.size();
  for (int64_t dim = 0; fits && dim < std::ssize(shape); ++dim) {
    fits = dim == seam.dim || shape[dim] == known.shape[dim] || HasDim(seam.loose, dim);
  }
  if (fits) return absl::OkStatus();
  return Invalid(known.dtype ? "the shape " : "the batch size ", FormatShape(shape),
                 " does not continue ", FormatShape(known.shape),
                 seam.dim >= 0 ? absl::StrCat(" along dim ", seam.dim) : "",
                 shape.size() == known.shape.size()
                     ? "; another size may differ only on a dim that every op reduces, and with no "
                       "op that depends on position, such as argmax, first or top-k"
                     : "");
}

}  // namespace

std::optional<int32_t> JoinedInput::Find(const KeyPath& path) const {
  int32_t node = 0;
  for (const std::string_view key : path) {
    const auto child = children_.find(std::pair(node, key));
    if (child == children_.end()) return std::nullopt;
    node = child->second;
  }
  return node;
}

KeyPath JoinedInput::PathOf(int32_t node) const {
  KeyPath path;
  for (; node > 0; node = nodes_[node].parent) path.push_back(nodes_[node].key);
  std::ranges::reverse(path);
  return path;
}

absl::StatusOr<std::vector<int32_t>> JoinedInput::Match(const InputTree& piece,
                                                        const Reserve& reserve) {
  std::vector<int32_t> ours(piece.size());
  for (int32_t node = 0; node < piece.size(); ++node) {
    const int32_t parent = node == 0 ? -1 : ours[piece[node].parent];
    const auto known = children_.find(std::pair(parent, piece[node].key));
    if (known != children_.end()) {
      ours[node] = known->second;
      const absl::Status status = CheckSameKind(nodes_[known->second], piece[node]);
      if (!status.ok()) return Within(piece.Describe(node), status);
      continue;
    }
    if (size() > kMaxEntries) {
      return TooLarge("the pieces together are over the limit of ", kMaxEntries, " entries");
    }
    ours[node] = size();
    const Node& added = nodes_.emplace_back(NodeLike(piece[node], parent));
    TDREDUCE_RETURN_IF_ERROR(reserve(MemoryOf(added)));
    children_[{parent, added.key}] = ours[node];
    if (parent >= 0) nodes_[parent].children.push_back(ours[node]);
  }
  return ours;
}

absl::StatusOr<int64_t> JoinedInput::Extend(int32_t node, const Shape& shape) {
  Node& known = nodes_[node];
  if (known.pieces++ == 0) return 0;
  TDREDUCE_RETURN_IF_ERROR(CheckSizes(known, shape));
  const Seam& seam = known.seam;
  int64_t offset = 0;
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (dim == seam.dim) offset = known.shape[dim];
    known.shape[dim] =
        dim == seam.dim ? offset + shape[dim] : std::max(known.shape[dim], shape[dim]);
  }
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(known.shape).status());
  return offset;
}

int32_t JoinedInput::Leader(int32_t node) const {
  if (nodes_[node].dtype) return nodes_[node].seam.follows ? -1 : node;
  for (const int32_t child : nodes_[node].children) {
    if (const int32_t leader = Leader(child); leader >= 0) return leader;
  }
  return -1;
}

absl::StatusOr<JoinedInput::Outline> JoinedInput::Build() const {
  Outline outline;
  TDREDUCE_ASSIGN_OR_RETURN(outline.value, Build(0, {}, outline.leaves));
  return outline;
}

// A dict may have come in chunks that held different leaves, so its leaves give its batch size.
absl::StatusOr<Value> JoinedInput::Build(int32_t node, const Shape& outer_batch,
                                         std::vector<int32_t>& leaves) const {
  const Node& known = nodes_[node];
  const int32_t leader = Leader(node);
  Shape shape = known.shape;
  if (leader < 0) {
    std::ranges::copy(outer_batch, shape.begin());
  } else {
    std::copy_n(nodes_[leader].shape.begin(), shape.size(), shape.begin());
  }
  if (!std::equal(outer_batch.begin(), outer_batch.end(), shape.begin())) {
    const int32_t other = Leader(known.parent);
    return Invalid(FormatPath(PathOf(leader)), " ends with the shape ",
                   FormatShape(nodes_[leader].shape), " and ", FormatPath(PathOf(other)), " with ",
                   FormatShape(nodes_[other].shape), ", but their batch size needs equal lengths");
  }
  if (known.dtype) {
    leaves.push_back(node);
    return Tensor{*known.dtype, std::move(shape)};
  }
  TensorDict dict{std::move(shape), known.dim_names};
  dict.entries.reserve(known.children.size());
  for (const int32_t child : known.children) {
    TDREDUCE_ASSIGN_OR_RETURN(Value value, Build(child, dict.batch_size, leaves));
    dict.entries.push_back({nodes_[child].key, std::move(value)});
  }
  return dict;
}

}  // namespace tdreduce
