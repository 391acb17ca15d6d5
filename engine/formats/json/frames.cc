#include "engine/formats/json/frames.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/formats/json/view.h"
#include "engine/tensor/element.h"

namespace tdreduce::formats {
namespace {

using Columns = std::vector<JsonDocument::Column>;

// As the other orients spell it in a key. The levels of a MultiIndex are joined by dots.
std::string LabelOf(const JsonDocument& document, JsonDocument::Node node) {
  using enum JsonDocument::Kind;
  const uint64_t bits = document.bits(node);
  const JsonDocument::Kind kind = document.kind(node);
  if (kind == kText || kind == kInexact) return document.text(node);
  if (kind == kBool) return bits != 0 ? "True" : "False";
  if (kind == kNegative) return std::to_string(static_cast<int64_t>(bits));
  if (kind == kNatural || kind == kOverInt64) return std::to_string(bits);
  if (kind == kFloat) {
    std::array<char, 32> digits;
    const std::string text(
        digits.data(),
        std::to_chars(digits.data(), digits.data() + digits.size(), BitCastTo<double>(bits)).ptr);
    return text.find_first_of(".en") == text.npos ? text + ".0" : text;
  }
  return absl::StrJoin(
      document.Children(node), ".",
      [&](std::string* out, JsonDocument::Node level) { *out += LabelOf(document, level); });
}

Labels LabelsIn(const JsonDocument& document, JsonView list) {
  Labels labels;
  for (const JsonView item : list.items()) labels.push_back(LabelOf(document, item.node()));
  return labels;
}

// Whether the object has these keys and no others.
bool HasJust(JsonView object, std::initializer_list<std::string_view> keys) {
  return object.members().size() == keys.size() &&
         std::ranges::all_of(keys, [&](std::string_view key) { return object[key].exists(); });
}

// {"columns": ["a", "b"], "index": [0, 1], "data": [[1, 2], [3, 4]]}
std::optional<Columns> SplitColumns(const JsonDocument& document, JsonView frame) {
  if (!frame["columns"].Is(JsonView::Kind::kList)) return std::nullopt;
  Columns columns;
  for (std::string& name : LabelsIn(document, frame["columns"]))
    columns.push_back({std::move(name)});
  for (const JsonView row : frame["data"].items()) {
    const std::vector<JsonView> cells = row.items();
    if (!row.Is(JsonView::Kind::kList) || cells.size() != columns.size()) return std::nullopt;
    for (size_t i = 0; i < cells.size(); ++i) columns[i].cells.push_back(cells[i].node());
  }
  return columns;
}

// {"schema": {"fields": [{"name": "a"}, ...], "primaryKey": ["index"]}, "data": [{"a": 1, ...}]}
std::optional<Columns> TableColumns(const JsonDocument& document, JsonView frame, Labels& labels) {
  Columns columns;
  std::map<std::string, size_t, std::less<>> column_of;
  for (const JsonView field : frame["schema"]["fields"].items()) {
    if (!field["name"].exists()) return std::nullopt;
    const std::string name = LabelOf(document, field["name"].node());
    column_of[name] = columns.size();
    columns.push_back({name});
  }
  if (columns.empty()) return std::nullopt;
  size_t rows = 0;
  for (const JsonView row : frame["data"].items()) {
    const std::vector<JsonView> cells = row.members();
    if (cells.size() != columns.size()) return std::nullopt;
    for (const JsonView cell : cells) {
      const auto column = column_of.find(cell.key());
      if (column == column_of.end() || columns[column->second].cells.size() != rows) {
        return std::nullopt;
      }
      columns[column->second].cells.push_back(cell.node());
    }
    ++rows;
  }
  const Labels levels = LabelsIn(document, frame["schema"]["primaryKey"]);
  const std::set<std::string> index(levels.begin(), levels.end());
  std::erase_if(columns, [&](const JsonDocument::Column& column) {
    if (!index.contains(column.name)) return false;
    const char* const separator = labels.empty() ? "" : ".";
    labels.resize(rows);
    for (size_t row = 0; row < rows; ++row) {
      labels[row] += separator + LabelOf(document, column.cells[row]);
    }
    return true;
  });
  return columns;
}

}  // namespace

std::optional<Labels> MakeFrameColumns(JsonDocument& document) {
  const JsonView frame(document);
  const JsonView data = frame["data"];
  if (!data.Is(JsonView::Kind::kList)) return std::nullopt;
  Labels labels = LabelsIn(document, frame["index"]);
  const bool has_index =
      frame["index"].Is(JsonView::Kind::kList) && labels.size() == data.items().size();
  std::optional<Columns> columns;
  if (HasJust(frame, {"schema", "data"})) {
    columns = TableColumns(document, frame, labels);
  } else if (HasJust(frame, {"columns", "data"}) ||
             (has_index && HasJust(frame, {"columns", "index", "data"}))) {
    columns = SplitColumns(document, frame);
  } else if (has_index && HasJust(frame, {"name", "index", "data"})) {
    document.SetRoot(data.node());
    return labels;
  }
  if (!columns) return std::nullopt;
  document.SetRoot(document.AddColumns(*std::move(columns)));
  return labels;
}

}  // namespace tdreduce::formats
