#include "engine/formats/json/tables.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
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

  TableFinder(JsonDocument& document, const TableOptions& options, const OptionNames& names)
      : document_(document), orient_(options.orient), is_key_(options.is_key), names_(names) {}

  std::map<Node, absl::Status> Find() && {
    const bool has_rows = orient_ != Orient::kKeys && orient_ != Orient::kUnlabelled;
    if (has_rows && IsObject(document_.root())) Visit(document_.root(), {});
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

  // Whether they are objects that all have the same keys, and at least one.
  bool AreAlike(const std::vector<Node>& nodes) const {
    if (nodes.empty() || !IsObject(nodes.front())) return false;
    const Keys keys = SortedKeysOf(nodes.front());
    return !keys.empty() && std::ranges::all_of(nodes, [&](Node node) {
      return IsObject(node) && SortedKeysOf(node) == keys;
    });
  }

  // The shape of nested lists, going by the first item of each.
  Shape ShapeOf(Node node) const {
    Shape shape;
    while (document_.kind(node) == JsonDocument::Kind::kList) {
      const std::vector<Node> items = document_.Children(node);
      shape.push_back(std::ssize(items));
      if (items.empty()) break;
      node = items.front();
    }
    return shape;
  }

  // Whether it has several members, and they are lists of one shape. A scalar such as null may
  // stand for a missing list.
  bool HoldsLikeLists(Node object) const {
    const std::vector<Node> members = document_.Children(object);
    std::set<Shape> shapes;
    for (const Node member : members) {
      if (IsObject(member)) return false;
      if (!document_.IsScalar(member)) shapes.insert(ShapeOf(member));
    }
    return members.size() > 1 && shapes.size() == 1;
  }

  KeyPath PathOf(Node member, KeyPath parent) const {
    parent.emplace_back(document_.key(member));
    return parent;
  }

  bool HasKnownKey(Node object, const KeyPath& path) const {
    return is_key_ && IsObject(object) &&
           std::ranges::any_of(document_.Children(object),
                               [&](Node member) { return is_key_(PathOf(member, path)); });
  }

  // Numbered keys over lists alone may be the layers of a model, so they are never taken for rows.
  // They are in doubt where the whole file is as pandas writes columns of lists.
  void Visit(Node object, const KeyPath& path) {
    const bool is_root = object == document_.root();
    const bool labelled = HasRowLabels(object) && !HasKnownKey(object, path);
    if ((is_root && orient_ == Orient::kIndex) || (labelled && HoldsOnlyScalars(object))) {
      return MakeRows(object);
    }
    const std::vector<Node> members = document_.Children(object);
    bool has_columns = is_root && orient_ == Orient::kColumns;
    const auto has_known_key = [&](Node member) {
      return HasKnownKey(member, PathOf(member, path));
    };
    if (!has_columns && AreAlike(members) && std::ranges::none_of(members, has_known_key)) {
      const auto is_flat = [&](Node member) { return HoldsOnlyScalars(member); };
      const bool inner_labelled = HasRowLabels(members.front());
      const bool any_flat = std::ranges::any_of(members, is_flat);
      const bool all_flat = std::ranges::all_of(members, is_flat);
      if (labelled && !inner_labelled && all_flat && ByNumber(object)) return MakeRows(object);
      has_columns = inner_labelled && !labelled && any_flat;
      const auto is_list_column = [&](Node member) { return HoldsLikeLists(member); };
      const bool may_be_table =
          any_flat ? (labelled && (all_flat || inner_labelled)) ||
                         (is_root && KeysOf(members.front()).size() > 1)
                   : is_root && inner_labelled && std::ranges::any_of(members, is_list_column);
      if (!has_columns && may_be_table) {
        if (orient_ != Orient::kDetectOrKeys) errors_[object] = Ambiguous(members);
        return;
      }
    }
    std::vector<Node> columns;
    for (const Node member : members) {
      if (!IsObject(member)) continue;
      has_columns ? MakeRows(member) : Visit(member, PathOf(member, path));
      if (!IsObject(member)) columns.push_back(member);
    }
    AlignRows(columns);
  }

  absl::Status Ambiguous(const std::vector<Node>& members) const {
    const std::string outer = Quote(document_.key(members.front()));
    const std::string inner = Quote(KeysOf(members.front()).front());
    return Invalid("may be a table; say ", names_.orient_columns, " if ", outer,
                   " is a column, as pandas writes by default, ", names_.orient_index, " if ",
                   inner, " is one, or ", names_.orient_keys,
                   " if each number or list is a tensor");
  }

  // Puts the rows of sibling columns of one length in the order of the first. The engine matches
  // rows by position, so a mask or weights among them must lie as the other columns do.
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
          errors_[column] = Invalid(
              "lacks the row ", Quote(label), " of ", Quote(document_.key(first)),
              "; give both the same rows, or say ", names_.orient_keys, " if these are not rows");
          break;
        }
        rows.push_back(row.mapped());
      }
      if (rows.size() == labels.size()) document_.MakeList(column, std::move(rows));
    }
  }

  JsonDocument& document_;
  const Orient orient_;
  const KeyFilter& is_key_;
  const OptionNames& names_;
  std::map<Node, absl::Status> errors_;
};

}  // namespace

std::map<JsonDocument::Node, absl::Status> MakeRowsLists(JsonDocument& document,
                                                         const TableOptions& options,
                                                         const OptionNames& names) {
  return TableFinder(document, options, names).Find();
}

}  // namespace tdreduce::formats
