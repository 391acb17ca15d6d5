#include "engine/formats/binary/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::formats {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

// NumPy's type string without its byte order. A dtype that has none is written as float32.
constexpr std::string_view NpyCode(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return "b1";
    case DType::kInt8: return "i1";
    case DType::kInt16: return "i2";
    case DType::kInt32: return "i4";
    case DType::kInt64: return "i8";
    case DType::kUInt8: return "u1";
    case DType::kUInt16: return "u2";
    case DType::kUInt32: return "u4";
    case DType::kUInt64: return "u8";
    case DType::kFloat16: return "f2";
    case DType::kFloat32: return "f4";
    case DType::kFloat64: return "f8";
    case DType::kBFloat16:
    case DType::kFloat8E4M3FN:
    case DType::kFloat8E5M2:
    case DType::kFloat8E4M3FNUZ:
    case DType::kFloat8E5M2FNUZ:
    case DType::kFloat8E8M0FNU: return "";
  }
  // clang-format on
  return "";
}

static_assert(std::ranges::all_of(kAllDTypes, [](DType dtype) {
  return !NpyCode(dtype).empty() || FitsFloat32(dtype);
}));

absl::StatusOr<DType> ParseNpyCode(std::string_view code) {
  for (const DType dtype : kAllDTypes) {
    if (!code.empty() && code == NpyCode(dtype)) return dtype;
  }
  switch (code.empty() ? '?' : code.front()) {
    case 'O':
      return Unsupported("holds pickled Python objects, which are never loaded; save numbers");
    case 'c':
      return Unsupported(
          "has a complex dtype; save its real and imaginary parts, or its magnitude");
    case 'S':
    case 'U':
      return Unsupported("holds text, not numbers");
    case 'M':
    case 'm':
      return Unsupported("holds dates or durations; convert them to int64");
    case 'V':
      return Unsupported(
          "holds raw bytes of no known dtype; for bfloat16 or float8, use .safetensors");
    default:
      return Unsupported("has the unsupported dtype ", Quote(code));
  }
}

struct Header {
  std::optional<DType> dtype;
  bool big_endian = false;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  std::string key_type;
  int64_t letters = 0;  // The length of each text, if the array holds text.
};

// Reads the codes of text and dates, such as "U5", "S5" and "M8[ns]", as the integers that they are
// stored as. It leaves the header without a dtype for any other code.
absl::Status ParseKeyCode(std::string_view code, Header& header) {
  if (code.starts_with("M8") || code.starts_with("m8")) {
    const std::string unit(code.substr(2));
    const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '[' || c == ']'; };
    if (!std::ranges::all_of(unit, is_plain)) return absl::OkStatus();
    header.dtype = DType::kInt64;
    header.key_type = (code.front() == 'M' ? "datetime64" : "timedelta64") + unit;
  } else if (code.starts_with('U') || code.starts_with('S')) {
    header.dtype = code.front() == 'U' ? DType::kUInt32 : DType::kUInt8;
    header.key_type = kTextKeys;
    const int64_t most = kMaxTextKeyBytes / SizeOf(*header.dtype);
    if (!absl::SimpleAtoi(std::string(code.substr(1)), &header.letters) || header.letters < 1 ||
        header.letters > most) {
      return Unsupported("has the dtype ", Quote(code), "; keys may have 1 to ", most, " letters");
    }
  }
  return absl::OkStatus();
}

// Parses a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, bool as_keys) : rest_(text), as_keys_(as_keys) {}

  absl::StatusOr<Header> Parse() {
    Header header;
    if (!Take("{")) return Malformed();
    while (!Take("}")) {
      TDREDUCE_ASSIGN_OR_RETURN(const std::string_view key, TakeString());
      if (!Take(":")) return Malformed();
      if (key == "descr") {
        TDREDUCE_RETURN_IF_ERROR(TakeDescr(header));
      } else if (key == "shape") {
        TDREDUCE_ASSIGN_OR_RETURN(header.shape, TakeShape());
      } else if (key == "fortran_order") {
        header.fortran_order = Take("True");
        if (!*header.fortran_order && !Take("False")) return Malformed();
      } else {
        return Invalid("the header has the unknown field ", Quote(key));
      }
      Take(",");
    }
    if (!header.dtype || !header.fortran_order || !header.shape) {
      return Invalid("the header lacks one of descr, fortran_order and shape");
    }
    return header;
  }

 private:
  absl::Status Malformed() const { return Invalid("the header is malformed at ", Quote(rest_)); }

  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  absl::StatusOr<std::string_view> TakeString() {
    const size_t end = Take("'")    ? rest_.find('\'')
                       : Take("\"") ? rest_.find('"')
                                    : std::string_view::npos;
    if (end == std::string_view::npos) return Malformed();
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  absl::Status TakeDescr(Header& header) {
    if (Take("[")) return Unsupported("has a structured dtype; save its fields with numpy.savez");
    TDREDUCE_ASSIGN_OR_RETURN(std::string_view descr, TakeString());
    header.big_endian = descr.starts_with('>');
    if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
    header.dtype.reset();
    header.key_type.clear();
    if (as_keys_) TDREDUCE_RETURN_IF_ERROR(ParseKeyCode(descr, header));
    if (header.dtype) return absl::OkStatus();
    TDREDUCE_ASSIGN_OR_RETURN(header.dtype, ParseNpyCode(descr));
    return absl::OkStatus();
  }

  absl::StatusOr<Shape> TakeShape() {
    Shape shape;
    if (!Take("(")) return Malformed();
    while (!Take(")")) {
      if (std::ssize(shape) == kMaxRank) return TooLarge("has over ", kMaxRank, " dims");
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc()) return Malformed();
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2's long integers.
      Take(",");
    }
    return shape;
  }

  std::string_view rest_;
  const bool as_keys_;
};

std::string FormatNpyHeader(DType dtype, const Shape& shape) {
  constexpr int64_t kPrefixBytes = 10;
  constexpr int64_t kAlignment = 64;
  std::string header =
      absl::StrCat("{'descr': '", SizeOf(dtype) == 1 ? "|" : "<", std::string(NpyCode(dtype)),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(shape, ", "),
                   shape.size() == 1 ? ",), }" : "), }");
  header.resize(RoundUp(kPrefixBytes + std::ssize(header) + 1, kAlignment) - kPrefixBytes, ' ');
  header.back() = '\n';
  const std::string version_and_length = {'\1', '\0', static_cast<char>(header.size() & 0xFF),
                                          static_cast<char>(header.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + header;
}

absl::Status CheckIsOneLeaf(std::span<const NamedLeaf> leaves) {
  if (leaves.size() == 1) return absl::OkStatus();
  return Invalid(".npy holds one tensor, and there are ", leaves.size(), "; use .npz");
}

// An array as a file: its header, and then its elements, widened as they are read if they must be.
class NpyBytes final : public Bytes {
 public:
  NpyBytes(std::string header, const Tensor& tensor, bool widens)
      : Bytes(std::ssize(header) + (widens ? tensor.elements() * kFloatBytes : tensor.bytes())),
        header_(std::move(header)),
        dtype_(tensor.dtype),
        elements_(BytesOf(tensor)),
        widens_(widens) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    const int64_t done = offset < std::ssize(header_) ? header_.copy(out, count, offset) : 0;
    const int64_t first = offset - std::ssize(header_);
    if (!widens_) {
      if (done < count) elements_.copy(out + done, count - done, first + done);
      return absl::OkStatus();
    }
    for (int64_t at = first + done; at < first + count; ++at) {
      const auto value = LoadElement<float>(dtype_, elements_.data(), at / kFloatBytes);
      out[at - first] = static_cast<char>(BitCastTo<uint32_t>(value) >> 8 * (at % kFloatBytes));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kFloatBytes = sizeof(float);

  const std::string header_;
  const DType dtype_;
  const std::string_view elements_;
  const bool widens_;
};

}  // namespace

bool LooksLikeNpy(std::string_view bytes) { return bytes.starts_with(kNpyMagic); }

absl::StatusOr<StoredArray> ReadNpyHeader(Bytes& file, const OpenOptions& options) {
  // NumPy itself reads no header of over 10,000 bytes.
  constexpr int64_t kMaxNpyHeaderBytes = 16 << 10;
  constexpr size_t kLengthOffset = kNpyMagic.size() + 2;
  TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file.Text(0, kMaxNpyHeaderBytes));
  if (!kNpyMagic.starts_with(start.substr(0, kNpyMagic.size()))) {
    return Unsupported("is not a .npy array");
  }
  absl::Status truncated = Invalid("is truncated within its header");
  if (start.size() < kLengthOffset + sizeof(uint32_t)) return truncated;
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3) return Invalid("has the unknown .npy version ", version);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &start[kLengthOffset], length_bytes);
  const auto offset = static_cast<int64_t>(kLengthOffset + length_bytes + length);
  if (offset > file.size()) return truncated;
  if (offset > kMaxNpyHeaderBytes)
    return TooLarge("has a header of over ", kMaxNpyHeaderBytes, " bytes");
  TDREDUCE_ASSIGN_OR_RETURN(
      Header header, HeaderParser({&start[offset - length], length}, options.as_keys).Parse());
  options.findings.key_type = header.key_type;
  if (header.key_type == kTextKeys) {
    if (header.shape->size() != 1) {
      return Unsupported("holds texts of shape ", FormatShape(*header.shape),
                         "; expected one for each row");
    }
    header.shape->push_back(header.letters);
    header.fortran_order = false;
  }

  TDREDUCE_RETURN_IF_ERROR(CheckedElements(*header.shape).status());
  const Tensor tensor{*header.dtype, *header.shape};
  if (const int64_t rest = file.size() - offset; rest != tensor.bytes()) {
    return Invalid(rest < tensor.bytes() ? "is truncated: " : "has extra bytes: ",
                   DTypeName(tensor.dtype), " of shape ", FormatShape(tensor.shape), " takes ",
                   tensor.bytes(), " bytes, and there are ", rest);
  }
  return StoredArray{tensor.dtype, tensor.shape, offset, header.big_endian, *header.fortran_order};
}

absl::StatusOr<LazyValue> OpenNpy(const std::shared_ptr<Bytes>& file, const OpenOptions& options) {
  TDREDUCE_ASSIGN_OR_RETURN(const StoredArray array, ReadNpyHeader(*file, options));
  TDREDUCE_RETURN_IF_ERROR(ReserveEntry({}, array.shape.size(), options.budget()));
  return LazyValue{Tensor{array.dtype, array.shape},
                   {OpenArray(file, array, options.files.budget())}};
}

std::shared_ptr<Bytes> AsNpy(const Tensor& tensor) {
  const bool widens = NpyCode(tensor.dtype).empty();
  return std::make_shared<NpyBytes>(
      FormatNpyHeader(widens ? DType::kFloat32 : tensor.dtype, tensor.shape), tensor, widens);
}

absl::StatusOr<std::optional<Placement>> PlaceNpy(std::span<const NamedLeaf> leaves) {
  TDREDUCE_RETURN_IF_ERROR(CheckIsOneLeaf(leaves));
  const Tensor& tensor = *leaves.front().tensor;
  if (NpyCode(tensor.dtype).empty()) return std::nullopt;
  return Placement{FormatNpyHeader(tensor.dtype, tensor.shape), {0}};
}

absl::Status WriteNpy(std::span<const NamedLeaf> leaves, std::ostream& out) {
  constexpr int64_t kWriteBytes = 1 << 20;
  TDREDUCE_RETURN_IF_ERROR(CheckIsOneLeaf(leaves));
  const std::shared_ptr<Bytes> file = AsNpy(*leaves.front().tensor);
  for (int64_t offset = 0; offset < file->size(); offset += kWriteBytes) {
    TDREDUCE_ASSIGN_OR_RETURN(const std::string block, file->Text(offset, kWriteBytes));
    out << block;
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::formats
