#include "engine/formats/json/document.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "engine/formats/limits.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "rapidjson/encodedstream.h"
#include "rapidjson/error/en.h"
#include "rapidjson/reader.h"

namespace tdreduce::formats {
namespace {

template <class Integer>
bool ParseInteger(std::string_view text, Integer& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

bool IsIntegerThatDoubleRounds(std::string_view text) {
  constexpr size_t kSafeDigits = 15;
  double value = 0;
  if (text.size() <= kSafeDigits || text.find_first_not_of("-0123456789") != text.npos ||
      !absl::SimpleAtod({text.data(), text.size()}, &value)) {
    return false;
  }
  std::array<char, 320> digits;  // The largest double has 309.
  const char* const end = std::to_chars(digits.data(), digits.data() + digits.size(), value,
                                        std::chars_format::fixed, 0)
                              .ptr;
  return text != std::string_view(digits.data(), end - digits.data());
}

// Such as "line 3, column 14", for the place just after `text`.
std::string PlaceAfter(std::string_view text) {
  const std::string_view line = text.substr(text.rfind('\n') + 1);
  const auto characters = std::ranges::count_if(line, [](char c) { return (c & 0xC0) != 0x80; });
  return absl::StrCat("line ", std::ranges::count(text, '\n') + 1, ", column ", characters + 1);
}

struct Utf8Output {
  using Ch = char;
  void Put(char c) { text.push_back(c); }
  std::string text;
};

// Decodes ahead of parsing, so that an error's offset can be turned into a line and a column.
absl::StatusOr<std::string> ToUtf8(Bytes& file, Budget& budget) {
  Utf8Output out;
  TDREDUCE_ASSIGN_OR_RETURN(const std::string bytes, file.Text());
  out.text.reserve(bytes.size());
  rapidjson::MemoryStream memory(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> in(memory);
  using Transcoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  bool valid = true;
  for (int64_t characters = 1; valid && in.Peek() != 0; ++characters) {
    if (characters % kBlockBytes == 0) TDREDUCE_RETURN_IF_ERROR(budget.CheckCancelled());
    valid = Transcoder::Transcode(in, out);
  }
  if (valid && in.Tell() == bytes.size()) return std::move(out.text);
  return Invalid("is in no known format: ", PlaceAfter(out.text), " is not UTF-8 text");
}

// Parses values up to the end of the text, and counts them in `values`. Several are allowed only
// with `takes_lines`, and each must then begin on a new line.
template <class Handler>
rapidjson::ParseResult ParseValues(rapidjson::StringStream& stream, Handler& handler,
                                   bool takes_lines, int64_t& values) {
  // Numbers come as text, because RapidJSON's own conversion is not correctly rounded.
  constexpr unsigned kFlags = rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseNanAndInfFlag | rapidjson::kParseCommentsFlag |
                              rapidjson::kParseTrailingCommasFlag |
                              rapidjson::kParseStopWhenDoneFlag;
  rapidjson::Reader reader;
  while (true) {
    const char* const rest = stream.src_ + std::strspn(stream.src_, " \t\r\n");
    const bool has_line_ended =
        std::string_view(stream.src_, rest).find_first_of("\r\n") != std::string_view::npos;
    const rapidjson::ParseResult not_singular(rapidjson::kParseErrorDocumentRootNotSingular,
                                              rest - stream.head_);
    if (values > 0 && !has_line_ended && *rest != '\0' && *rest != '/') return not_singular;
    const rapidjson::ParseResult parsed = reader.Parse<kFlags>(stream, handler);
    if (parsed.Code() == rapidjson::kParseErrorDocumentEmpty) return {};
    if (parsed.IsError()) return parsed;
    if (++values > 1 && !takes_lines) return not_singular;
  }
}

}  // namespace

// Turns RapidJSON's events into tokens. A handler that returns false has set error().
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): how RapidJSON's handlers override.
class JsonDocument::Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  Builder(JsonDocument& document, const rapidjson::StringStream& stream, Budget& budget,
          Budget::Loan& loan)
      : document_(document), stream_(stream), budget_(budget), loan_(loan) {}

  bool StartObject() { return Begin(Kind::kObject); }
  bool EndObject(size_t /*members*/) { return End(); }
  bool StartArray() { return Begin(Kind::kList); }
  bool EndArray(size_t /*items*/) { return End(); }
  bool Null() { return Add(Kind::kFloat, BitCastTo<uint64_t>(std::nan(""))); }
  bool Bool(bool value) { return Add(Kind::kBool, value ? 1 : 0); }
  bool Key(const char* text, size_t size, bool /*copy*/) {
    return Add(Kind::kKey, Intern({text, size}));
  }
  bool String(const char* text, size_t size, bool /*copy*/) {
    return Add(Kind::kText, Intern({text, size}));
  }

  bool RawNumber(const char* digits, size_t size, bool /*copy*/) {
    const std::string_view text(digits, size);
    if (int64_t value = 0; ParseInteger(text, value)) {
      return Add(value < 0 ? Kind::kNegative : Kind::kNatural, value);
    }
    if (uint64_t value = 0; ParseInteger(text, value)) return Add(Kind::kOverInt64, value);
    if (IsIntegerThatDoubleRounds(text)) return Add(Kind::kInexact, Intern(text));
    if (double value = 0; absl::SimpleAtod({digits, size}, &value)) {
      return Add(Kind::kFloat, BitCastTo<uint64_t>(value));
    }
    error_ = Invalid(Quote(text), " is not a number");
    return false;
  }

  const absl::Status& error() const { return error_; }

  // The keys of the values that have begun and not ended.
  KeyPath OpenPath() const {
    KeyPath path;
    const auto add_key = [&](Node node) {
      if (document_.IsMember(node)) path.emplace_back(document_.key(node));
    };
    std::ranges::for_each(open_, add_key);
    add_key(std::ssize(document_.tokens_));
    return path;
  }

 private:
  bool Add(Kind kind, uint64_t payload) {
    document_.tokens_.push_back({payload, stream_.Tell(), kind});
    return Charge();
  }

  // A token takes 16 bytes. The rest is for the lists of nodes and the columns that readers make.
  bool Charge() {
    constexpr int64_t kTokenBytes = 96;
    constexpr int64_t kStepBytes = 16 << 10;
    owed_ += kTokenBytes;
    if (owed_ < kStepBytes) return true;
    error_ = loan_.Add(std::exchange(owed_, 0));
    error_.Update(budget_.CheckCancelled());
    return error_.ok();
  }

  uint64_t Intern(std::string_view text) {
    if (const auto known = places_.find(text); known != places_.end()) return known->second;
    owed_ += 256 + 2 * std::ssize(text);
    const uint64_t place = document_.texts_.size();
    places_.emplace(document_.texts_.emplace_back(text), place);
    return place;
  }

  // The limit bounds the recursion of the parser, and of all that walks the document.
  bool Begin(Kind kind) {
    if (std::ssize(open_) == kMaxRank + kMaxDepth) {
      error_ = kind == Kind::kList
                   ? TooLarge("has over ", kMaxRank, " dims")
                   : TooLarge("objects are nested deeper than ", kMaxDepth, " levels");
      return false;
    }
    open_.push_back(std::ssize(document_.tokens_));
    document_.tokens_.push_back({0, stream_.Tell() - 1, kind});  // The bracket has been taken.
    return Charge();
  }

  bool End() {
    document_.tokens_[open_.back()].payload = document_.tokens_.size();
    open_.pop_back();
    return true;
  }

  JsonDocument& document_;
  const rapidjson::StringStream& stream_;
  Budget& budget_;
  Budget::Loan& loan_;
  int64_t owed_ = 0;
  std::vector<Node> open_;
  absl::flat_hash_map<std::string_view, uint64_t> places_;
  absl::Status error_;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

absl::StatusOr<JsonDocument> JsonDocument::Parse(Bytes& file, Form form, Budget& budget,
                                                 Budget::Loan& loan) {
  if (const int64_t most = form == Form::kMetadata ? kMaxHeaderBytes : kMaxJsonBytes;
      file.size() > most) {
    return TooLarge("has ", file.size(), " bytes, and the limit for this JSON is ", most);
  }
  // The bytes, the text in UTF-8 as it grows, and the parser's copy of its longest string.
  TDREDUCE_RETURN_IF_ERROR(loan.Add(4 * file.size() + (32 << 10)));
  JsonDocument document;
  TDREDUCE_ASSIGN_OR_RETURN(document.source_, ToUtf8(file, budget));
  const std::string_view text = document.source_;

  document.tokens_.push_back({0, 0, Kind::kList});
  rapidjson::StringStream stream(document.source_.c_str());
  Builder builder(document, stream, budget, loan);
  int64_t values = 0;
  rapidjson::ParseResult parsed = ParseValues(stream, builder, form != Form::kMetadata, values);
  if (!parsed.IsError() && values == 0 && form != Form::kLines) {
    parsed.Set(rapidjson::kParseErrorDocumentEmpty, text.size());
  }
  if (!parsed.IsError()) {
    document.tokens_.front().payload = document.tokens_.size();
    const auto spans_lines = [&] {
      const size_t start = document.tokens_[1].offset;
      return text.find('\n', start) < document.tokens_.back().offset;
    };
    if (values == 1 && (form != Form::kLines || spans_lines())) document.root_ = 1;
    return document;
  }

  absl::Status error = builder.error();
  if (error.ok()) {
    const bool truncated =
        parsed.Offset() >= text.size() && parsed.Code() != rapidjson::kParseErrorDocumentEmpty;
    const std::string_view rest = text.substr(parsed.Offset());
    error = Invalid(truncated ? "the JSON is truncated"
                              : "not valid JSON at " + Quote(rest.substr(0, rest.find('\n'))),
                    ": ", rapidjson::GetParseError_En(parsed.Code()));
  }
  if (const KeyPath path = builder.OpenPath(); !path.empty()) {
    error = Within(FormatPath(path), error);
  }
  return Within(PlaceAfter(text.substr(0, parsed.Offset())), error);
}

void JsonDocument::AppendChildren(Node node, std::vector<Node>& children) const {
  if (const auto items = reordered_.find(node); items != reordered_.end()) {
    children.insert(children.end(), items->second.begin(), items->second.end());
    return;
  }
  for (Node child = node + 1, end = static_cast<Node>(bits(node)); child < end;) {
    if (kind(child) == Kind::kKey) ++child;
    children.push_back(child);
    child = IsScalar(child) ? child + 1 : static_cast<Node>(bits(child));
  }
}

std::vector<JsonDocument::Node> JsonDocument::Children(Node node) const {
  std::vector<Node> children;
  AppendChildren(node, children);
  return children;
}

void JsonDocument::MakeList(Node object, std::vector<Node> items) {
  tokens_[object].kind = Kind::kList;
  if (items != Children(object)) reordered_[object] = std::move(items);
}

JsonDocument::Node JsonDocument::AddColumns(std::vector<Column> columns) {
  const Node object = std::ssize(tokens_);
  tokens_.push_back({0, 0, Kind::kObject});
  for (Column& column : columns) {
    tokens_.push_back({texts_.size(), 0, Kind::kKey});
    texts_.push_back(std::move(column.name));
    reordered_[std::ssize(tokens_)] = std::move(column.cells);
    tokens_.push_back({tokens_.size() + 1, 0, Kind::kList});
  }
  tokens_[object].payload = tokens_.size();
  return object;
}

std::string JsonDocument::Place(Node node) const {
  return PlaceAfter(std::string_view(source_).substr(0, tokens_[node].offset));
}

}  // namespace tdreduce::formats
