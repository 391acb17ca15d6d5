#include "client/cli/output/listing.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>

#include "client/cli/output/report.h"
#include "client/cli/output/table.h"
#include "engine/formats/json.h"
#include "engine/tensor/box.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

bool HasValue(const Cell& cell) { return !std::holds_alternative<std::monostate>(cell.order); }

bool IsNan(const Cell& cell) {
  const auto* number = std::get_if<long double>(&cell.order);
  return number != nullptr && std::isnan(*number);
}

bool IsLess(const Cell& a, const Cell& b) { return !IsNan(a) && (IsNan(b) || a.order < b.order); }

void SortRows(Listing& rows, size_t column, bool descending) {
  const auto precedes = [descending](const Cell& a, const Cell& b) {
    if (!HasValue(a) || !HasValue(b)) return HasValue(a);
    return descending ? IsLess(b, a) : IsLess(a, b);
  };
  std::ranges::stable_sort(rows, precedes,
                           [column](const auto& row) -> const Cell& { return row[column]; });
}

void PrintAsTable(std::span<const Column> columns, const Listing& rows,
                  std::span<const formats::Skipped> skipped) {
  std::vector<Row> table(1);
  for (const Column& column : columns) table.front().emplace_back(column.title);
  for (const std::vector<Cell>& row : rows) {
    Row& texts = table.emplace_back();
    for (const Cell& cell : row) texts.push_back(cell.text);
  }
  PrintTable(table, std::ranges::find(columns, true, &Column::is_number) - columns.begin(),
             std::cout, std::ranges::count(columns, true, &Column::is_number));
  for (const formats::Skipped& entry : skipped) {
    std::cout << Printable("skipped " + FormatPath(entry.path) + ": " + entry.reason) << '\n';
  }
}

void PrintAsJson(std::span<const Column> columns, const Listing& rows,
                 std::span<const formats::Skipped> skipped) {
  const char* separator = "\n";
  std::cout << '[';
  for (const std::vector<Cell>& row : rows) {
    std::cout << std::exchange(separator, ",\n") << "  {";
    for (size_t i = 0; i < columns.size(); ++i) {
      std::cout << (i > 0 ? ", \"" : "\"") << columns[i].json_key << "\": " << row[i].json;
    }
    std::cout << '}';
  }
  for (const formats::Skipped& entry : skipped) {
    std::cout << std::exchange(separator, ",\n") << R"(  {"key": )"
              << formats::JsonString(formats::DottedName(entry.path)) << R"(, "skipped": )"
              << formats::JsonString(entry.reason) << '}';
  }
  std::cout << "\n]\n";
}

}  // namespace

Cell Cell::OfText(const std::string& text) { return {text, formats::JsonString(text), text}; }

Cell Cell::OfShape(const Shape& shape) {
  return {FormatShape(shape), FormatShape(shape), static_cast<long double>(ElementsOf(shape))};
}

Cell Cell::OfScalar(const Tensor& scalar) {
  return {BriefElement(scalar, 0), formats::JsonElement(scalar, 0),
          LoadElement<long double>(scalar.dtype, scalar.data, 0)};
}

void PrintListing(std::span<const Column> columns, Listing rows, const Arguments& arguments,
                  std::span<const formats::Skipped> skipped) {
  if (arguments.sort_column) SortRows(rows, *arguments.sort_column, arguments.descending);
  (arguments.json ? PrintAsJson : PrintAsTable)(columns, rows, skipped);
}

}  // namespace tdreduce::cli
