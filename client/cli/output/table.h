#pragma once

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

// Text for terminals. LC_CTYPE must be a UTF-8 locale, or all but ASCII is escaped.
namespace tdreduce::cli {

// Escapes what could move the cursor, reorder the line or fail to show.
std::string Printable(std::string_view text);

using Row = std::vector<std::string>;

// Makes each cell printable and aligns the columns: those before `text_columns` to the left, the
// others to the right.
void PrintTable(const std::vector<Row>& rows, size_t text_columns, std::ostream& out);

}  // namespace tdreduce::cli
