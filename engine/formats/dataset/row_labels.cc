#include "engine/formats/dataset/row_labels.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

constexpr char kLabelAdvice[] =
    "; give both the same row labels, or write lists to match rows by position";

// The number of each leaf, by its path.
std::map<KeyPath, size_t> LeafNumbers(const Value& value) {
  std::map<KeyPath, size_t> numbers;
  for (KeyPath& path : LeafPaths(value)) numbers.emplace(std::move(path), numbers.size());
  return numbers;
}

bool OneBeginsOther(const KeyPath& a, const KeyPath& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  return in_a == a.end() || in_b == b.end();
}

bool CountsFromZero(const Labels& labels) {
  for (size_t row = 0; row < labels.size(); ++row) {
    if (labels[row] != std::to_string(row)) return false;
  }
  return true;
}

bool AreShuffledPositions(Labels labels) {
  if (CountsFromZero(labels)) return false;
  std::ranges::sort(labels, {},
                    [](std::string_view label) { return std::pair(label.size(), label); });
  return CountsFromZero(labels);
}

bool HaveRepeats(const Labels& labels) {
  return std::set<std::string_view>(labels.begin(), labels.end()).size() < labels.size();
}

// Replaces `reader`, whose rows along `dim` have the labels `own`, by one with those of `wanted`.
absl::Status ReorderRows(const Labels& own, const Labels& wanted, int dim,
                         std::shared_ptr<TensorReader>& reader, Budget& budget) {
  if (own == wanted) return absl::OkStatus();
  if (HaveRepeats(own) || HaveRepeats(wanted)) {
    return Invalid("cannot be aligned, since the joined files repeat row labels", kLabelAdvice);
  }
  std::map<std::string_view, int64_t> row_of;
  for (const std::string& label : own) row_of.emplace(label, row_of.size());
  std::vector<int64_t> rows;
  for (const std::string& label : wanted) {
    const auto row = row_of.extract(label);
    if (row.empty()) return Invalid("lacks the row ", Quote(label), kLabelAdvice);
    rows.push_back(row.mapped());
  }
  if (!row_of.empty()) {
    return Invalid("has the extra row ", Quote(row_of.begin()->first), kLabelAdvice);
  }
  const Shape shape = reader->shape();
  TDREDUCE_RETURN_IF_ERROR(budget.Keep(2 * ElementsOf(shape) * SizeOf(reader->dtype())));
  Owners gathered;
  TDREDUCE_ASSIGN_OR_RETURN(const Tensor from, Gather(*reader, Box::Whole(shape), gathered));
  if (from.elements() == 0) return absl::OkStatus();
  const auto owners = std::make_shared<Owners>();
  Tensor to{from.dtype, shape};
  TDREDUCE_ASSIGN_OR_RETURN(char* const out, Allocate(to, *owners));
  const int64_t count = std::ssize(rows);
  const int64_t total = dim == 0 ? count : shape[0] * count;
  const int64_t row_bytes = from.bytes() / total;
  for (int64_t i = 0; i < total; ++i) {
    const int64_t row = i - i % count + rows[i % count];
    std::memcpy(out + i * row_bytes, static_cast<const char*>(from.data) + row * row_bytes,
                row_bytes);
  }
  reader = ReaderOf(to, owners);
  return absl::OkStatus();
}

absl::Status WithinKey(const KeyPath& path, const absl::Status& error) {
  return path.empty() ? error : Within(FormatPath(path), error);
}

// Puts each tensor's rows in the order of the first shard that labels them, and returns those
// labels.
absl::StatusOr<RowLabels> AlignShards(std::vector<Shard>& shards, Budget& budget) {
  RowLabels first;
  for (Shard& shard : shards) {
    const std::map<KeyPath, size_t> leaf_at = LeafNumbers(shard.value.layout);
    for (const auto& [path, own] : shard.findings.labels) {
      const Labels& wanted = *first.emplace(path, own).first->second;
      const absl::Status status =
          ReorderRows(*own, wanted, 0, shard.value.readers[leaf_at.at(path)], budget);
      if (!status.ok()) return Within(shard.name, WithinKey(path, status));
    }
  }
  return first;
}

// A tensor keeps its labels if all its rows have one.
RowLabels ConcatenateLabels(const std::vector<Shard>& shards, const LazyValue& joined) {
  if (shards.size() == 1) return shards.front().findings.labels;
  RowLabels result;
  std::shared_ptr<const Labels> latest;
  for (const auto& [path, leaf] : LeafNumbers(joined.layout)) {
    Labels labels;
    for (const Shard& shard : shards) {
      const auto own = shard.findings.labels.find(path);
      if (own == shard.findings.labels.end()) continue;
      labels.insert(labels.end(), own->second->begin(), own->second->end());
    }
    if (labels.empty() || std::ssize(labels) != joined.readers[leaf]->shape().front()) continue;
    if (!latest || *latest != labels) latest = std::make_shared<const Labels>(std::move(labels));
    result[path] = latest;
  }
  return result;
}

}  // namespace

absl::StatusOr<Dataset> JoinLabelled(std::vector<Shard>& shards, const DatasetOptions& options,
                                     Budget& budget) {
  const Joining joining = options.joining;
  Dataset result{.value = {}, .label_dim = joining == Joining::kStack ? 1 : 0};
  if (joining == Joining::kStack) {
    TDREDUCE_ASSIGN_OR_RETURN(result.labels, AlignShards(shards, budget));
  }
  TDREDUCE_ASSIGN_OR_RETURN(JoinedShards joined, JoinShards(shards, options));
  if (joining != Joining::kStack) result.labels = ConcatenateLabels(shards, joined.value);
  result.value = std::move(joined.value);
  result.summary = std::move(joined.summary);
  return result;
}

absl::Status AlignOperand(const Dataset& model, Dataset& operand, Budget& budget) {
  if (operand.labels.empty()) return absl::OkStatus();
  const std::map<KeyPath, size_t> model_leaf_at = LeafNumbers(model.value.layout);
  const std::map<KeyPath, size_t> leaf_at = LeafNumbers(operand.value.layout);
  for (auto& [path, own] : operand.labels) {
    std::shared_ptr<const Labels> wanted;
    for (const auto& [model_path, labels] : model.labels) {
      if (!OneBeginsOther(path, model_path)) continue;
      // With another length, it may lie along another dim.
      const size_t rank = model.value.readers[model_leaf_at.at(model_path)]->shape().size();
      if (labels->size() != own->size() && rank > 1) continue;
      if (wanted && wanted != labels && *wanted != *labels) {
        return WithinKey(path, Invalid("applies to tensors whose row labels differ, in value or ",
                                       "in order; select those that are labelled alike"));
      }
      wanted = labels;
    }
    if (!wanted && AreShuffledPositions(*own)) {
      return WithinKey(path, Invalid("has rows that are numbered out of order, for rows without ",
                                     "labels; sort them to match by number, or write a list to ",
                                     "match in the file's order"));
    }
    // Files that each count their rows from 0 are joined as by pandas' ignore_index.
    if (!wanted ||
        (wanted->size() == own->size() && CountsFromZero(*own) && HaveRepeats(*wanted))) {
      continue;
    }
    const absl::Status status = ReorderRows(*own, *wanted, operand.label_dim,
                                            operand.value.readers[leaf_at.at(path)], budget);
    if (!status.ok()) return WithinKey(path, status);
    own = wanted;
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::formats
