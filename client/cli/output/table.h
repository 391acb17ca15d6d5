#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

// Text for terminals. LC_CTYPE must be a UTF-8 locale, or all but ASCII is escaped.
namespace tdreduce::cli {

// Escapes what could move the cursor, reorder the line or fail to show.
std::string Printable(std::string_view text);

using Row = std::vector<std::string>;

// Makes each cell printable and aligns the columns to the left, but for the `number_columns` that
// follow the first `text_columns`.
void PrintTable(const std::vector<Row>& rows, size_t text_columns, std::ostream& out,
                size_t number_columns = SIZE_MAX);

}  // namespace tdreduce::cli
