#include "engine/formats/foreign.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "engine/formats/file_set.h"
#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

using namespace std::string_view_literals;

struct Foreign {
  std::string_view signature;
  const char* message;  // FILE stands for the path.
};

constexpr char kParquet[] =
    "is Parquet, which only the Python package reads. After pip install \"tdreduce[tables]\", run: "
    "python -c 'import sys, tdreduce; "
    "print(tdreduce.describe(tdreduce.open(sys.argv[1], format=\"parquet\")))' FILE";
constexpr char kCsv[] =
    "is CSV, which only the Python package reads. After pip install \"tdreduce[tables]\", run: "
    "python -c 'import sys, tdreduce; "
    "print(tdreduce.describe(tdreduce.open(sys.argv[1], format=\"csv\")))' FILE";
constexpr char kSavetxt[] =
    "is a table of text, as from numpy.savetxt. To convert it, run: "
    "python -c 'import sys, numpy; numpy.save(sys.argv[1] + \".npy\", numpy.loadtxt(sys.argv[1]))' "
    "FILE";

constexpr Foreign kForeign[] = {
    {"version https://git-lfs", "is a Git LFS pointer, not the data; run git lfs pull"},
    {"PAR1", kParquet},
    {"\x1F\x8B", "is compressed with gzip. To unpack it, run: gzip -dk FILE"},
    {"BZh", "is compressed with bzip2. To unpack it, run: bzip2 -dk FILE"},
    {"\xFD\x37zXZ", "is compressed with xz. To unpack it, run: xz -dk FILE"},
    {"\x28\xB5\x2F\xFD", "is compressed with zstd. To unpack it, run: zstd -d FILE"},
    {"ARROW1\0\0"sv, "is an Arrow file. In Python, pass pyarrow.feather.read_table(path)"},
    {"\x89HDF\r\n", "is HDF5. In Python, pass h5py.File(path)"},
    {"GGUF", "is GGUF, which is not read; use the model's .safetensors"},
};

absl::Status RefuseWith(const char* message, const std::string& path) {
  if (path == kStandardInput) return Invalid(message);
  return Invalid(absl::StrReplaceAll(
      message, {{"FILE", ShellWord(path.starts_with('-') ? "./" + path : path)}}));
}

// From protocol 2 on a pickle begins with its version. Earlier ones begin with a container or a
// class, and end in a full stop, as no JSON does.
bool LooksLikePickle(std::string_view bytes, std::string_view last_byte) {
  if (bytes.size() < 3) return false;
  if (bytes[0] == '\x80') return bytes[1] >= 2 && bytes[1] <= 5 && bytes[2] != '\0';
  for (const char* start : {"(dp", "(lp", "]q", "}q", "cnumpy", "ccopy_reg", "ctorch"}) {
    if (bytes.starts_with(start)) return last_byte == ".";
  }
  return false;
}

bool HasCsvExtension(const std::string& path) {
  return std::ranges::any_of(std::array{".csv", ".tsv", ".csv.gz", ".tsv.gz"},
                             [&](const char* end) { return absl::EndsWithIgnoreCase(path, end); });
}

// The text from its first visible ASCII character on, which skips byte order marks, blanks and the
// zeros of UTF-16. Empty if there is none.
std::string_view FromFirstGraphic(std::string_view start) {
  return {std::ranges::find_if(start, [](char c) { return absl::ascii_isgraph(c); }), start.end()};
}

bool BeginsAsJson(std::string_view start) {
  return FromFirstGraphic(start).find_first_of("{[/") == 0;
}

}  // namespace

absl::Status CheckNotForeign(Bytes& file, const std::string& path) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file.Text(0, kTellingBytes));
  TDREDUCE_ASSIGN_OR_RETURN(const std::string last_byte,
                            file.Text(std::max<int64_t>(file.size() - 1, 0)));
  if (path.ends_with(".memmap"))
    return Invalid("has no shape or dtype of its own; name its folder");
  const auto* const known = std::ranges::find_if(
      kForeign, [&](const Foreign& row) { return start.starts_with(row.signature); });
  const bool is_known = known != std::end(kForeign);
  // A CSV file is refused by its name. One column of numbers would otherwise parse as JSON Lines,
  // with a header such as pandas' 0 as its first row.
  if (HasCsvExtension(path) && (is_known ? start.starts_with('\x1F') : !BeginsAsJson(start))) {
    return RefuseWith(kCsv, path);
  }
  if (is_known) return RefuseWith(known->message, path);
  return LooksLikePickle(start, last_byte) ? RefusePickle("a Python pickle") : absl::OkStatus();
}

absl::Status CheckNotTextTable(std::string_view start, const std::string& path) {
  const auto is_binary = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  if (BeginsAsJson(start) || std::ranges::any_of(start, is_binary)) return absl::OkStatus();
  const std::string_view text = FromFirstGraphic(start);
  const std::string_view line = text.substr(0, text.find('\n'));
  if (line.find_first_of(",;\t") != line.npos) return RefuseWith(kCsv, path);
  return line.find_first_of("#-0123456789") == 0 ? RefuseWith(kSavetxt, path) : absl::OkStatus();
}

absl::Status RefusePickle(const char* what) {
  return Invalid("is ", what, ", which is never loaded; save .safetensors or .npz");
}

std::string ShellWord(const std::string& word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || "+,-./:=@_"sv.find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('"'"')"}}), "'");
}

}  // namespace tdreduce::formats
