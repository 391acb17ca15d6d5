#include "engine/formats/json/frames.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/formats/json/view.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce::formats {
namespace {

using Columns = std::vector<JsonDocument::Column>;

// A row's label or a column's name, spelled as the other orients spell it in a key. The levels of a
// MultiIndex are joined by dots.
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
absl::StatusOr<Columns> SplitColumns(const JsonDocument& document, JsonView frame) {
  Columns columns;
  for (std::string& name : LabelsIn(document, frame["columns"]))
    columns.push_back({std::move(name)});
  for (const JsonView row : frame["data"].items()) {
    const std::vector<JsonView> cells = row.items();
    if (!row.Is(JsonView::Kind::kList) || cells.size() != columns.size()) {
      return Invalid(document.Place(row.node()), ": this row of the table has ", cells.size(),
                     " cells, and there are ", columns.size(), " columns");
    }
    for (size_t i = 0; i < cells.size(); ++i) columns[i].cells.push_back(cells[i].node());
  }
  return columns;
}

// {"schema": {"fields": [{"name": "a"}, ...], "primaryKey": ["index"]}, "data": [{"a": 1, ...}]}
// There is at least one row.
absl::StatusOr<Columns> TableColumns(const JsonDocument& document, JsonView frame, Labels& labels) {
  const std::vector<JsonView> records = frame["data"].items();
  Columns columns;
  std::map<std::string_view, size_t> column_of;
  for (const JsonView cell : records.front().members()) {
    column_of[cell.key()] = columns.size();
    columns.push_back({std::string(cell.key())});
  }
  size_t rows = 0;
  for (const JsonView record : records) {
    const std::vector<JsonView> cells = record.members();
    bool fits = record.Is(JsonView::Kind::kObject) && cells.size() == columns.size();
    for (const JsonView cell : cells) {
      const auto column = column_of.find(cell.key());
      fits &= column != column_of.end() && columns[column->second].cells.size() == rows;
      if (fits) columns[column->second].cells.push_back(cell.node());
    }
    if (!fits) {
      return Invalid(document.Place(record.node()), ": this row of the table has other keys than ",
                     "the first; write null for a missing number");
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

absl::StatusOr<std::optional<Labels>> MakeFrameColumns(JsonDocument& document) {
  const JsonView frame(document);
  const JsonView data = frame["data"];
  const JsonView index = frame["index"];
  if (!data.Is(JsonView::Kind::kList)) return std::nullopt;
  const std::vector<JsonView> rows = data.items();
  const bool has_index = index.Is(JsonView::Kind::kList);
  const bool is_table = HasJust(frame, {"schema", "data"}) && frame["schema"]["fields"].exists();
  const bool is_series = has_index && HasJust(frame, {"name", "index", "data"});
  const bool is_split = (has_index ? HasJust(frame, {"columns", "index", "data"})
                                   : HasJust(frame, {"columns", "data"})) &&
                        frame["columns"].Is(JsonView::Kind::kList) &&
                        (rows.empty() || rows.front().Is(JsonView::Kind::kList));
  if (!is_table && !is_series && !is_split) return std::nullopt;
  Labels labels = LabelsIn(document, index);
  if (has_index && labels.size() != rows.size()) {
    return Invalid("the table has ", rows.size(), " rows, and its index has ", labels.size());
  }
  if (is_series || (rows.empty() && is_table)) {
    document.SetRoot(data.node());
    return labels;
  }
  TDREDUCE_ASSIGN_OR_RETURN(Columns columns, is_table ? TableColumns(document, frame, labels)
                                                      : SplitColumns(document, frame));
  document.SetRoot(document.AddColumns(std::move(columns)));
  return labels;
}

}  // namespace tdreduce::formats
