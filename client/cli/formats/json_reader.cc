#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/cli/formats/json.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "rapidjson/encodedstream.h"
#include "rapidjson/error/en.h"
#include "rapidjson/reader.h"
#include "rapidjson/stringbuffer.h"

namespace tdreduce::cli {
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

// Collects one tensor from its brackets and elements, in the order of the text.
class TensorBuilder {
 public:
  absl::Status OpenList() {
    if (rank_ && open_.size() >= *rank_) return Ragged("is a list, where others are numbers");
    if (std::ssize(open_) == kMaxRank) return TooLarge("has over ", kMaxRank, " dims");
    open_.push_back(0);
    if (shape_.size() < open_.size()) shape_.push_back(kUnknown);
    return absl::OkStatus();
  }

  absl::Status CloseList() {
    const int64_t length = open_.back();
    open_.pop_back();
    int64_t& size = shape_[open_.size()];
    if (size != kUnknown && size != length) {
      return Ragged(absl::StrCat("has length ", length, ", where others have ", size));
    }
    size = length;
    if (!open_.empty()) ++open_.back();
    return absl::OkStatus();
  }

  absl::Status AddBool(bool value) { return Add(Kind::kBool, value ? 1 : 0); }

  absl::Status AddFloat(double value) { return Add(Kind::kFloat, BitCastTo<uint64_t>(value)); }

  absl::Status AddNumber(std::string_view text) {
    if (rounded_.empty() && IsIntegerThatDoubleRounds(text)) rounded_ = text;
    if (int64_t value = 0; ParseInteger(text, value)) {
      return Add(value < 0 ? Kind::kNegative : Kind::kNatural, value);
    }
    if (uint64_t value = 0; ParseInteger(text, value)) return Add(Kind::kOverInt64, value);
    if (double value = 0; absl::SimpleAtod({text.data(), text.size()}, &value)) {
      return AddFloat(value);
    }
    return Invalid(Quote(text), " is not a number");
  }

  // The position of the next element, such as "[2][0]".
  std::string Position() const { return absl::StrCat("[", absl::StrJoin(open_, "]["), "]"); }

  bool in_list() const { return !open_.empty(); }

  absl::StatusOr<Tensor> Finish(Owners& owners) const {
    Tensor tensor{CommonDType(), shape_};
    if (tensor.dtype == DType::kFloat64 && !rounded_.empty()) {
      return Invalid("the integer ", rounded_, " would be rounded: no integer dtype holds all the ",
                     "elements, as with a null or a float, so they would be float64");
    }
    TDREDUCE_ASSIGN_OR_RETURN(char* const data, Allocate(tensor, owners));
    for (int64_t i = 0; i < std::ssize(bits_); ++i) {
      if (tensor.dtype == DType::kFloat64) {
        StoreElement(tensor.dtype, data, i, AsDouble(i));
      } else {
        StoreElement(tensor.dtype, data, i, static_cast<int64_t>(bits_[i]));
      }
    }
    return tensor;
  }

 private:
  enum class Kind : uint8_t { kBool, kNatural, kNegative, kOverInt64, kFloat };
  static constexpr int64_t kUnknown = -1;

  absl::Status Ragged(const std::string& problem) const {
    return Invalid("the list is ragged: item ", Position(), " ", problem);
  }

  absl::Status Add(Kind kind, uint64_t bits) {
    if (open_.size() != shape_.size()) return Ragged("is a number, where others are lists");
    rank_ = open_.size();
    kinds_.push_back(kind);
    bits_.push_back(bits);
    if (!open_.empty()) ++open_.back();
    return absl::OkStatus();
  }

  DType CommonDType() const {
    const auto has = [&](Kind kind) { return std::ranges::find(kinds_, kind) != kinds_.end(); };
    if (kinds_.empty() || has(Kind::kFloat)) return DType::kFloat64;
    if (has(Kind::kOverInt64)) return has(Kind::kNegative) ? DType::kFloat64 : DType::kUInt64;
    return has(Kind::kNatural) || has(Kind::kNegative) ? DType::kInt64 : DType::kBool;
  }

  double AsDouble(int64_t i) const {
    if (kinds_[i] == Kind::kFloat) return BitCastTo<double>(bits_[i]);
    if (kinds_[i] == Kind::kNegative) return static_cast<double>(static_cast<int64_t>(bits_[i]));
    return static_cast<double>(bits_[i]);
  }

  Shape shape_;                 // A size is unknown until the first list of its level closes.
  Shape open_;                  // The items so far in each open list.
  std::optional<size_t> rank_;  // Known from the first element.
  std::vector<Kind> kinds_;
  std::vector<uint64_t> bits_;
  std::string rounded_;  // The first integer that float64 cannot hold.
};

// Builds a Value from RapidJSON's events. A handler that returns false has set error().
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): how RapidJSON's handlers override.
class ValueBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, ValueBuilder> {
 public:
  ValueBuilder(const KeyFilter& wanted, Owners& owners) : wanted_(wanted), owners_(owners) {}

  bool StartObject() {
    if (skipping_) return Skip(1);
    if (leaf_) {
      return Check(Invalid("item ", leaf_->Position(), " is an object; lists must hold numbers, ",
                           "so save one list for each key"));
    }
    if (std::ssize(dicts_) == kMaxDepth) {
      return Check(TooLarge("objects are nested deeper than ", kMaxDepth, " levels"));
    }
    dicts_.emplace_back();
    return true;
  }

  bool Key(const char* text, size_t size, bool /*copy*/) {
    if (!skipping_) path_.emplace_back(text, size);
    return true;
  }

  bool EndObject(size_t members) {
    if (skipping_) return Skip(-1);
    TensorDict dict = std::move(dicts_.back());
    dicts_.pop_back();
    if (dict.entries.empty() && !path_.empty() && (members > 0 || !wanted_(path_))) {
      path_.pop_back();
      return true;
    }
    return Place(std::move(dict));
  }

  bool StartArray() { return EnterLeaf() ? Check(leaf_->OpenList()) : Skip(1); }
  bool EndArray(size_t /*items*/) { return skipping_ ? Skip(-1) : Advance(leaf_->CloseList()); }
  bool Null() { return EnterLeaf() ? Advance(leaf_->AddFloat(std::nan(""))) : Skip(0); }
  bool Bool(bool value) { return EnterLeaf() ? Advance(leaf_->AddBool(value)) : Skip(0); }

  bool RawNumber(const char* text, size_t size, bool /*copy*/) {
    return EnterLeaf() ? Advance(leaf_->AddNumber({text, size})) : Skip(0);
  }

  bool String(const char* text, size_t size, bool /*copy*/) {
    if (!EnterLeaf()) return Skip(0);
    return Check(Invalid("holds the text ", Quote({text, size}),
                         "; write numbers without quotes and a missing one as null",
                         path_.empty() ? "" : ", or --exclude the key"));
  }

  const absl::Status& error() const { return error_; }
  const KeyPath& path() const { return path_; }
  Value TakeRoot() { return std::move(root_); }

 private:
  bool Check(absl::Status status) {
    error_ = std::move(status);
    return error_.ok();
  }

  // Begins a leaf unless one is under way. False if the leaf is to be skipped.
  bool EnterLeaf() {
    if (!leaf_ && !skipping_) {
      skipping_ = !path_.empty() && !wanted_(path_);
      if (!skipping_) leaf_.emplace();
    }
    return !skipping_;
  }

  bool Skip(int levels) {
    skipped_depth_ += levels;
    if (skipped_depth_ > kMaxRank + kMaxDepth) return Check(TooLarge("is nested too deeply"));
    skipping_ = skipped_depth_ > 0;
    if (!skipping_) path_.pop_back();
    return true;
  }

  // Takes the outcome of a step in the leaf, and places the leaf if that step ended it.
  bool Advance(absl::Status step) {
    if (!step.ok() || leaf_->in_list()) return Check(std::move(step));
    absl::StatusOr<Tensor> tensor = leaf_->Finish(owners_);
    leaf_.reset();
    return Check(tensor.status()) && Place(*std::move(tensor));
  }

  bool Place(Value value) {
    if (dicts_.empty()) {
      root_ = std::move(value);
      return true;
    }
    if (++entries_ > kMaxEntries) return Check(TooLarge("there are over ", kMaxEntries, " keys"));
    dicts_.back().entries.push_back({std::move(path_.back()), std::move(value)});
    path_.pop_back();
    return true;
  }

  const KeyFilter& wanted_;
  Owners& owners_;
  std::vector<TensorDict> dicts_;  // The open objects, outermost first.
  KeyPath path_;
  std::optional<TensorBuilder> leaf_;
  bool skipping_ = false;
  int64_t skipped_depth_ = 0;
  int64_t entries_ = 0;
  Value root_;
  absl::Status error_;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

// Such as "line 3, column 14", for the place just after `text`.
std::string PlaceAfter(std::string_view text) {
  const std::string_view line = text.substr(text.rfind('\n') + 1);
  const auto characters = std::ranges::count_if(line, [](char c) { return (c & 0xC0) != 0x80; });
  return absl::StrCat("line ", std::ranges::count(text, '\n') + 1, ", column ", characters + 1);
}

// Decodes ahead of parsing, so that an error's offset can be turned into a line and a column.
absl::Status ToUtf8(std::string_view bytes, rapidjson::StringBuffer& text) {
  rapidjson::MemoryStream memory(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> in(memory);
  using Transcoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  bool valid = true;
  while (valid && in.Peek() != 0) valid = Transcoder::Transcode(in, text);
  if (valid && in.Tell() == bytes.size()) return absl::OkStatus();
  return Invalid("is neither safetensors, .npy, .npz nor JSON: ",
                 PlaceAfter({text.GetString(), text.GetSize()}), " is not UTF-8 text");
}

}  // namespace

absl::StatusOr<Value> ReadJson(std::string_view bytes, const KeyFilter& wanted, Owners& owners) {
  rapidjson::StringBuffer buffer;
  TDREDUCE_RETURN_IF_ERROR(ToUtf8(bytes, buffer));
  const std::string_view text(buffer.GetString(), buffer.GetSize());

  // Numbers come as text, because RapidJSON's own conversion is not correctly rounded.
  constexpr unsigned kFlags = rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseNanAndInfFlag | rapidjson::kParseCommentsFlag |
                              rapidjson::kParseTrailingCommasFlag;
  rapidjson::StringStream stream(buffer.GetString());
  ValueBuilder builder(wanted, owners);
  const rapidjson::ParseResult parsed = rapidjson::Reader().Parse<kFlags>(stream, builder);
  if (!parsed.IsError()) return builder.TakeRoot();

  absl::Status error = builder.error();
  if (error.ok()) {
    const bool truncated =
        parsed.Offset() >= text.size() && parsed.Code() != rapidjson::kParseErrorDocumentEmpty;
    const std::string_view rest = text.substr(parsed.Offset());
    error = Invalid(truncated ? "the JSON is truncated"
                              : "not valid JSON at " + Quote(rest.substr(0, rest.find('\n'))),
                    ": ", rapidjson::GetParseError_En(parsed.Code()));
  }
  if (!builder.path().empty()) error = Within(FormatPath(builder.path()), error);
  return Within(PlaceAfter(text.substr(0, parsed.Offset())), error);
}

}  // namespace tdreduce::cli
