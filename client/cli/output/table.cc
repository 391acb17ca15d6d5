#include "client/cli/output/table.h"

#include <algorithm>
#include <cwchar>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"

namespace tdreduce::cli {
namespace {

struct Shown {
  std::string text;
  size_t columns = 0;
};

// Unicode's bidirectional controls, which can reorder a line although the C library counts them as
// printable.
bool ChangesDirection(wchar_t c) {
  return c == 0x061C || c == 0x200E || c == 0x200F || (c >= 0x202A && c <= 0x202E) ||
         (c >= 0x2066 && c <= 0x2069);
}

Shown Show(std::string_view text) {
  Shown shown;
  while (!text.empty()) {
    std::mbstate_t state{};
    wchar_t c = 0;
    const size_t decoded = std::mbrtowc(&c, text.data(), text.size(), &state);
    const bool valid = decoded > 0 && decoded <= text.size();
    const size_t size = valid ? decoded : 1;
    const int columns = valid && !ChangesDirection(c) ? wcwidth(c) : -1;
    std::string piece(text.substr(0, size));
    if (columns < 0) piece = absl::CHexEscape(piece);
    shown.text += piece;
    shown.columns += columns < 0 ? piece.size() : columns;
    text.remove_prefix(size);
  }
  return shown;
}

// Doubles backslashes, so that no text passes for an escape. Messages have done so in their quotes.
Shown ShowCell(const std::string& text) {
  return Show(absl::StrReplaceAll(text, {{"\\", "\\\\"}}));
}

}  // namespace

std::string Printable(std::string_view text) { return Show(text).text; }

void PrintTable(const std::vector<Row>& rows, size_t text_columns, std::ostream& out,
                size_t number_columns) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], ShowCell(row[i]).columns);
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const Shown cell = ShowCell(row[i]);
      const std::string padding(widths[i] - cell.columns, ' ');
      const bool is_number = i >= text_columns && i - text_columns < number_columns;
      line += is_number ? padding + cell.text : cell.text + padding;
      line += "  ";
    }
    out << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

}  // namespace tdreduce::cli
