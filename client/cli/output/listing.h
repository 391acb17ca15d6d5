#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "client/cli/options/arguments.h"
#include "client/cli/options/columns.h"

// Rows about tensors, which are sorted and printed as a table or as JSON.
namespace tdreduce::cli {

// By default it has no value.
struct Cell {
  static Cell OfText(const std::string& text);
  static Cell OfShape(const Shape& shape);  // It sorts by the number of elements.
  static Cell OfScalar(const Tensor& scalar);
  static Cell OfNumber(double number) { return OfScalar({DType::kFloat64, {}, &number}); }

  std::string text = "-";
  std::string json = "null";
  // A long double holds the values of every dtype.
  std::variant<std::monostate, long double, std::string> order;
};

using Listing = std::vector<std::vector<Cell>>;

// Follows --sort, --descending and --json. NaN sorts as the greatest number, cells without a value
// come last either way, and ties keep their order. JSON is a list with an object for each row. The
// skipped keys follow the rows.
void PrintListing(std::span<const Column> columns, Listing rows, const Arguments& arguments,
                  std::span<const formats::Skipped> skipped = {});

}  // namespace tdreduce::cli
