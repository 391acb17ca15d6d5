// The readers of files. An input is one byte of options, and then a file or a tree of them.
#include <zip.h>

#include <sstream>

#include "absl/strings/str_split.h"
#include "engine/formats/formats.h"
#include "engine/formats/limits.h"
#include "engine/tensor/text.h"
#include "tests/formats/read_bytes.h"
#include "tests/formats/samples.h"
#include "tests/fuzz/fuzzer.h"

namespace tdreduce::fuzz {
namespace {

using formats::Contents;
using formats::Everything;
using formats::Format;

// The bits of an input's first byte.
constexpr char kFormatBits = 7;
constexpr char kDetectFormat = 8;
constexpr char kSkipSomeKeys = 16;
constexpr char kMisalign = 32;
constexpr char kTree = 64;
constexpr char kAsKeys = kMisalign;  // For a tree.

// A tree is a sequence of files, each this mark, its path, a newline and its contents.
constexpr char kFileMark[] = "\n@@";

// No file may give more bytes than deflate's best ratio allows. That bounds JSON too, where the two
// bytes "0," become an int64.
using formats::kMaxExpansion;

bool OddKeys(const KeyPath& path) { return path.empty() || path.back().size() % 2 == 1; }

std::string FileOf(const Format& format, const Value& value) {
  std::ostringstream out;
  RequireOk(format.write(value, "x", out));
  return out.str();
}

std::string NpyWithHeader(char version, const std::string& header, size_t data_bytes) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return std::string("\x93NUMPY") + version + '\0' + length + header + std::string(data_bytes, '7');
}

// The archive with its first member deflated, as numpy.savez_compressed writes members.
std::string Deflated(const std::string& npz) {
  zip_source_t* source = zip_source_buffer_create(npz.data(), npz.size(), 0, nullptr);
  zip_source_keep(source);
  zip_t* archive = zip_open_from_source(source, 0, nullptr);
  TDREDUCE_REQUIRE(zip_set_file_compression(archive, 0, ZIP_CM_DEFLATE, 0) == 0);
  TDREDUCE_REQUIRE(zip_close(archive) == 0 && zip_source_open(source) == 0);
  std::string bytes(2 * npz.size(), '\0');
  bytes.resize(zip_source_read(source, bytes.data(), bytes.size()));
  zip_source_free(source);
  return bytes;
}

std::vector<std::string> Layouts(const Value& value) {
  std::vector<std::string> layouts;
  for (const auto& [name, tensor] : formats::Flatten(value)) {
    layouts.push_back(name + DTypeName(tensor->dtype) + FormatShape(tensor->shape));
  }
  return layouts;
}

// The bytes of each tensor. They are copied, so that the sanitizers see one that overruns its
// memory.
std::vector<std::string> Elements(const Value& value) {
  std::vector<std::string> elements;
  ForEachLeaf(value, [&](const Tensor& tensor) {
    TDREDUCE_REQUIRE(reinterpret_cast<uintptr_t>(tensor.data) % SizeOf(tensor.dtype) == 0);
    elements.emplace_back(formats::BytesOf(tensor));
  });
  return elements;
}

// What was read can be written in its format, unless that is refused, and reads back the same.
void CheckRoundTrip(const Format& format, const Value& value) {
  if (format.write == nullptr) return;
  std::ostringstream out;
  if (const absl::Status status = format.write(value, "x", out); !status.ok()) {
    return RequireClearRefusal(status);
  }
  // With keys left out, what remains of a dict may look like a table.
  const absl::StatusOr<Contents> again = formats::Read(
      format, out.view(), Everything, formats::Detail::kElements, formats::Orient::kKeys);
  RequireOk(again.status());
  // JSON has one spelling for all NaNs, and safetensors orders tensors by their alignment.
  if (format.is_text) {
    TDREDUCE_REQUIRE(FileOf(format, again->value) == out.view());
  } else {
    TDREDUCE_REQUIRE(std::ranges::is_permutation(Layouts(again->value), Layouts(value)));
    TDREDUCE_REQUIRE(std::ranges::is_permutation(Elements(again->value), Elements(value)));
  }
}

// A tree has no format to name, so the three kFormatBits choose how "data" is opened.
void TryTree(char options, std::string_view bytes) {
  formats::FileMap files;
  const std::vector<std::string> entries = absl::StrSplit(std::string(bytes), kFileMark);
  for (const std::string& file : entries) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(file, absl::MaxSplits('\n', 1));
    if (std::ranges::all_of(parts.first, absl::ascii_isprint)) files.insert(parts);
  }
  const bool joins = (options & 1) != 0;
  formats::DatasetOptions settings{
      .joining = (options & 2) != 0 ? formats::Joining::kStack : formats::Joining::kAuto,
      .skip_unsupported = (options & 4) == 0};
  if ((options & kSkipSomeKeys) != 0) settings.exclude = {"*1"};
  if ((options & kAsKeys) != 0) settings.role = formats::Role::kKeys;
  const absl::StatusOr<int64_t> size = formats::ReadFiles(
      files, joins ? std::vector<std::string>{"data", "**/d*"} : std::vector<std::string>{"data"},
      settings);
  if (size.ok()) return TDREDUCE_REQUIRE(*size <= 2 * kMaxExpansion * std::ssize(bytes));
  const bool is_missing_or_damaged =
      absl::IsNotFound(size.status()) || absl::IsDataLoss(size.status());
  RequireClearRefusal(is_missing_or_damaged ? Invalid(size.status().message()) : size.status());
}

}  // namespace

std::vector<std::string> Seeds() {
  const Format& json = *formats::FormatOfName(".json");
  const Format& npy = *formats::FormatOfName(".npy");
  const Format& npz = *formats::FormatOfName(".npz");
  const Format& safetensors = *formats::FormatOfName(".safetensors");
  std::vector<std::string> seeds;
  const auto add = [&](const Format& format, const std::string& file) {
    seeds.push_back(static_cast<char>(&format - formats::AllFormats().data()) + file);
  };
  alignas(8) static constexpr char kBytes[] = "Any forty-eight bytes will do for six elements..";
  for (const DType dtype : kAllDTypes) {
    const Tensor tensor{dtype, {2, 3}, kBytes};
    const TensorDict inner{.entries = {{"scalar", Tensor{DType::kInt16, {}, kBytes}},
                                       {"none", Tensor{dtype, {4, 0}, kBytes}}}};
    const Value dict = TensorDict{.entries = {{"a", tensor}, {"é", inner}}};
    add(npy, FileOf(npy, tensor));
    add(npz, Deflated(FileOf(npz, dict)));
    for (const Format* format : {&json, &npz, &safetensors}) {
      add(*format, FileOf(*format, dict));
    }
  }
  for (const char version : {'\1', '\2', '\3'}) {
    add(npy,
        NpyWithHeader(version, R"({"descr": ">i2", 'fortran_order': True, 'shape': (2L, 3)})", 12));
  }
  const std::string header =
      R"({"__metadata__":{"format":"pt"},"w":{"dtype":"F16","shape":[1],"data_offsets":[0,2]}})";
  add(safetensors, static_cast<char>(header.size()) + std::string(7, '\0') + header + "ab");
  add(json, R"({"a": [NaN, -Infinity, null, 1e-400,], /* c */ "\ud83d\ude00": "text"})");
  add(json, R"({"t": {"a": {"0": 1, "1": 2}, "bb": {"0": [3], "1": [4]}}})");
  add(json, R"({"0": {"a": 1, "bb": 2}, "1": {"bb": 3, "a": 4.5}})");
  add(json, R"([[{"a": {"b": [1]}, "cc": "x"}], [{"a": {"b": [null]}}]])");
  add(json, "\xEF\xBB\xBF[[true, 18446744073709551615], [false, 9007199254740993]] // c");
  add(json, std::string("\xFF\xFE[\0"
                        "1\0]\0",
                        8));
  add(json, std::string("\0\0\xFE\xFF\0\0\0"
                        "1",
                        8));
  for (const auto& [kind, files] : formats::SampleFiles(2)) {
    std::string& tree = seeds.emplace_back(1, kTree);
    for (const auto& [path, file] : files) absl::StrAppend(&tree, kFileMark, path, "\n", file);
    if (files.size() == 1) seeds.push_back(kDetectFormat + files.begin()->second);
  }
  const auto keys = [](const std::string& descr) {
    return NpyWithHeader('\1', "{'descr': '" + descr + "', 'fortran_order': False, 'shape': (2,)}",
                         16);
  };
  for (const std::string& file :
       {keys("<U2"), keys("|S8"), keys(">M8[ns]"), std::string(R"(["a", null, "\u00e9"])")}) {
    seeds.push_back(absl::StrCat(std::string(1, kTree | kAsKeys), kFileMark, "data\n", file));
  }
  return seeds;
}

void TryInput(std::string_view bytes) {
  if (bytes.empty()) return;
  const char options = bytes.front();
  if ((options & kTree) != 0) return TryTree(options, bytes.substr(1));
  // The block ends where the file does, so that ASan sees a read past it.
  const size_t padding = (options & kMisalign) != 0 ? 1 : 0;
  const std::vector<char> block(bytes.begin() + 1 - padding, bytes.end());
  const std::string_view file(block.data() + padding, block.size() - padding);
  const Format& format =
      (options & kDetectFormat) != 0
          ? formats::DetectFormat(*formats::BytesAt(file), "")
          : formats::AllFormats()[(options & kFormatBits) % formats::AllFormats().size()];
  const formats::KeyFilter wanted = (options & kSkipSomeKeys) != 0 ? OddKeys : Everything;

  const absl::StatusOr<Contents> layout =
      formats::Read(format, file, wanted, formats::Detail::kLayout);
  if (absl::IsNotFound(layout.status())) return;  // It names other files, as only a tree has.
  if (!layout.ok()) RequireClearRefusal(layout.status());
  const absl::StatusOr<Contents> contents = formats::Read(format, file, wanted);
  if (!contents.ok()) return RequireClearRefusal(contents.status());

  RequireOk(layout.status());
  TDREDUCE_REQUIRE(Layouts(layout->value) == Layouts(contents->value));
  int64_t total = 0;
  for (const std::string& elements : Elements(contents->value)) total += std::ssize(elements);
  TDREDUCE_REQUIRE(total <= kMaxExpansion * std::ssize(bytes));
  CheckRoundTrip(format, contents->value);
}

}  // namespace tdreduce::fuzz
