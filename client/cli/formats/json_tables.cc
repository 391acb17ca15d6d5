#include "client/cli/formats/json_tables.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

// A number or an ISO date, which is how pandas spells an index that is not text.
bool IsRowLabel(std::string_view key) {
  if (key.starts_with('-')) key.remove_prefix(1);
  return !key.empty() && absl::ascii_isdigit(key.front()) &&
         key.find_first_not_of("0123456789.-+:TZ ") == key.npos;
}

class TableFinder {
 public:
  using Node = JsonDocument::Node;

  TableFinder(JsonDocument& document, Orient orient) : document_(document), orient_(orient) {}

  std::map<Node, absl::Status> Find() && {
    if (orient_ != Orient::kKeys && IsObject(JsonDocument::kRoot)) Visit(JsonDocument::kRoot);
    return std::move(errors_);
  }

 private:
  using Keys = std::vector<std::string_view>;

  bool IsObject(Node node) const { return document_.kind(node) == JsonDocument::Kind::kObject; }

  Keys KeysOf(Node object) const {
    Keys keys;
    for (const Node member : document_.Children(object)) keys.push_back(document_.key(member));
    return keys;
  }

  Keys SortedKeysOf(Node object) const {
    Keys keys = KeysOf(object);
    std::ranges::sort(keys);
    return keys;
  }

  // An object with a key twice stays one, and is refused for that.
  bool HasRowLabels(Node object) const {
    const Keys keys = SortedKeysOf(object);
    return !keys.empty() && std::ranges::all_of(keys, IsRowLabel) &&
           std::ranges::adjacent_find(keys) == keys.end();
  }

  // The members in the order of their keys, if those are the numbers from 0 on.
  std::optional<std::vector<Node>> ByNumber(Node object) const {
    std::vector<Node> members = document_.Children(object);
    std::ranges::sort(members, {}, [&](Node member) {
      return std::pair(document_.key(member).size(), document_.key(member));
    });
    for (size_t i = 0; i < members.size(); ++i) {
      if (document_.key(members[i]) != std::to_string(i)) return std::nullopt;
    }
    return members;
  }

  // Rows keep the file's order, as in pandas, unless a writer sorted their numbers as text.
  void MakeRows(Node object) {
    const auto numbered = std::ranges::is_sorted(KeysOf(object)) ? ByNumber(object) : std::nullopt;
    document_.MakeList(object, numbered.value_or(document_.Children(object)));
  }

  bool HoldsOnlyScalars(Node object) const {
    return std::ranges::all_of(document_.Children(object),
                               [&](Node member) { return document_.IsScalar(member); });
  }

  // Whether they are objects that all have the same keys, and some.
  bool AreAlike(const std::vector<Node>& nodes) const {
    if (nodes.empty() || !IsObject(nodes.front())) return false;
    const Keys keys = SortedKeysOf(nodes.front());
    return !keys.empty() && std::ranges::all_of(nodes, [&](Node node) {
      return IsObject(node) && SortedKeysOf(node) == keys;
    });
  }

  // Numbered keys over lists alone are left as keys: so are the layers of a model named.
  void Visit(Node object) {
    const bool is_root = object == JsonDocument::kRoot;
    const bool labelled = HasRowLabels(object);
    if ((is_root && orient_ == Orient::kIndex) || (labelled && HoldsOnlyScalars(object))) {
      return MakeRows(object);
    }
    const std::vector<Node> members = document_.Children(object);
    bool has_columns = is_root && orient_ == Orient::kColumns;
    if (!has_columns && AreAlike(members)) {
      const auto is_flat = [&](Node member) { return HoldsOnlyScalars(member); };
      const bool inner_labelled = HasRowLabels(members.front());
      has_columns = inner_labelled && !labelled && std::ranges::any_of(members, is_flat);
      if (!has_columns && std::ranges::all_of(members, is_flat)) {
        if (!inner_labelled && ByNumber(object)) return MakeRows(object);
        const bool may_be_table = labelled || (is_root && KeysOf(members.front()).size() > 1);
        if (may_be_table && orient_ != Orient::kDetectOrKeys) errors_[object] = Ambiguous(members);
        return;
      }
    }
    std::vector<Node> columns;
    for (const Node member : members) {
      if (!IsObject(member)) continue;
      has_columns ? MakeRows(member) : Visit(member);
      if (!IsObject(member)) columns.push_back(member);
    }
    AlignRows(columns);
  }

  absl::Status Ambiguous(const std::vector<Node>& members) const {
    const std::string outer = Quote(document_.key(members.front()));
    const std::string inner = Quote(KeysOf(members.front()).front());
    return Invalid("may be a table; say --orient columns if ", outer,
                   " is a column, as pandas writes by default, --orient index if ", inner,
                   " is one, or --orient keys if each number is a tensor");
  }

  // Labels are dropped, so the rows of a mask or weights must lie as those of the other columns.
  void AlignRows(const std::vector<Node>& columns) {
    std::map<size_t, Node> first_of_length;
    for (const Node column : columns) {
      const Keys labels = KeysOf(column);
      const Node first = first_of_length.try_emplace(labels.size(), column).first->second;
      const Keys expected = KeysOf(first);
      if (labels == expected) continue;
      std::map<std::string_view, Node> row_of;
      for (const Node row : document_.Children(column)) row_of[document_.key(row)] = row;
      std::vector<Node> rows;
      for (const std::string_view label : expected) {
        const auto row = row_of.extract(label);
        if (row.empty()) {
          errors_[column] =
              Invalid("lacks the row ", Quote(label), " of ", Quote(document_.key(first)),
                      "; give both the same rows, or say --orient keys if these are not rows");
          break;
        }
        rows.push_back(row.mapped());
      }
      if (rows.size() == labels.size()) document_.MakeList(column, std::move(rows));
    }
  }

  JsonDocument& document_;
  const Orient orient_;
  std::map<Node, absl::Status> errors_;
};

}  // namespace

std::map<JsonDocument::Node, absl::Status> MakeRowsLists(JsonDocument& document, Orient orient) {
  return TableFinder(document, orient).Find();
}

}  // namespace tdreduce::cli
