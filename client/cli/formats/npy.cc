#include "client/cli/formats/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "absl/strings/str_join.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::cli {
namespace {

// Such as "f4": NumPy's type string without its byte order.
std::string TypeCode(DType dtype) {
  if (dtype == DType::kBool) return "b1";
  return absl::StrCat(IsFloat(dtype) ? "f" : IsSignedInteger(dtype) ? "i" : "u", SizeOf(dtype));
}

absl::StatusOr<DType> ParseTypeCode(std::string_view code) {
  for (const DType dtype : kAllDTypes) {
    if (dtype != DType::kBFloat16 && code == TypeCode(dtype)) return dtype;
  }
  switch (code.empty() ? '?' : code.front()) {
    case 'O':
      return Invalid("holds pickled Python objects, which are never loaded; save numbers");
    case 'c':
      return Invalid("has a complex dtype; save its real and imaginary parts, or its magnitude");
    case 'S':
    case 'U':
      return Invalid("holds text, not numbers");
    case 'M':
    case 'm':
      return Invalid("holds dates or durations; convert them to int64");
    case 'V':
      return Invalid("holds raw bytes of no known dtype; for bfloat16, use .safetensors");
    default:
      return Invalid("has the unsupported dtype ", Quote(code));
  }
}

struct Header {
  std::optional<DType> dtype;
  bool big_endian = false;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

// Parses a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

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
    if (Take("[")) return Invalid("has a structured dtype; save its fields with numpy.savez");
    TDREDUCE_ASSIGN_OR_RETURN(std::string_view descr, TakeString());
    header.big_endian = descr.starts_with('>');
    if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
    TDREDUCE_ASSIGN_OR_RETURN(header.dtype, ParseTypeCode(descr));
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
};

// Splits the header off the front of `bytes`.
absl::StatusOr<Header> TakeHeader(std::string_view& bytes) {
  constexpr size_t kLengthOffset = kNpyMagic.size() + 2;
  if (!kNpyMagic.starts_with(bytes.substr(0, kNpyMagic.size()))) {
    return Invalid("is not a .npy array");
  }
  absl::Status truncated = Invalid("is truncated within its header");
  if (bytes.size() < kLengthOffset + sizeof(uint32_t)) return truncated;
  const int version = static_cast<uint8_t>(bytes[kNpyMagic.size()]);
  if (version < 1 || version > 3) return Invalid("has the unknown .npy version ", version);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + kLengthOffset, length_bytes);
  bytes.remove_prefix(kLengthOffset + length_bytes);
  if (length > bytes.size()) return truncated;
  HeaderParser parser(bytes.substr(0, length));
  bytes.remove_prefix(length);
  return parser.Parse();
}

// Copies elements from column-major to row-major order. There must be at least one.
template <size_t kSize>
void Transpose(const Shape& shape, std::string_view from, char* to) {
  Shape strides;  // Of `from`, in bytes.
  int64_t total = kSize;
  for (const int64_t size : shape) {
    strides.push_back(total);
    total *= size;
  }
  Shape index(shape.size(), 0);
  int64_t offset = 0;
  for (const char* const end = to + total; to != end; to += kSize) {
    std::memcpy(to, &from[offset], kSize);
    for (size_t dim = shape.size(); dim-- > 0;) {
      offset += strides[dim];
      if (++index[dim] < shape[dim]) break;
      offset -= strides[dim] * shape[dim];
      index[dim] = 0;
    }
  }
}

absl::StatusOr<Tensor> LayoutOf(const Header& header, int64_t data_bytes) {
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(*header.shape).status());
  Tensor tensor{*header.dtype, *header.shape};
  if (data_bytes != tensor.bytes()) {
    return Invalid(data_bytes < tensor.bytes() ? "is truncated: " : "has extra bytes: ",
                   DTypeName(tensor.dtype), " of shape ", FormatShape(tensor.shape), " takes ",
                   tensor.bytes(), " bytes, and there are ", data_bytes);
  }
  return tensor;
}

}  // namespace

absl::StatusOr<Tensor> ReadNpyLayout(std::string_view start, int64_t size) {
  const int64_t unseen = size - std::ssize(start);
  TDREDUCE_ASSIGN_OR_RETURN(const Header header, TakeHeader(start));
  return LayoutOf(header, std::ssize(start) + unseen);
}

absl::StatusOr<Tensor> ReadNpy(std::string_view bytes, Storage& storage) {
  TDREDUCE_ASSIGN_OR_RETURN(const Header header, TakeHeader(bytes));
  TDREDUCE_ASSIGN_OR_RETURN(Tensor tensor, LayoutOf(header, std::ssize(bytes)));
  const bool transposed = *header.fortran_order && !bytes.empty();
  if (!transposed && !header.big_endian) {
    TDREDUCE_ASSIGN_OR_RETURN(tensor.data, storage.Aligned(bytes, tensor.dtype));
    return tensor;
  }
  TDREDUCE_ASSIGN_OR_RETURN(char* const copy, storage.Allocate(tensor.bytes()));
  VisitDType(tensor.dtype, [&]<class T>(T) {
    if (transposed) {
      Transpose<sizeof(T)>(tensor.shape, bytes, copy);
    } else {
      std::ranges::copy(bytes, copy);
    }
    if (!header.big_endian) return;
    for (char* at = copy; at != copy + bytes.size(); at += sizeof(T)) {
      std::reverse(at, at + sizeof(T));
    }
  });
  tensor.data = copy;
  return tensor;
}

void WriteNpy(const Tensor& tensor, std::ostream& out) {
  if (tensor.dtype == DType::kBFloat16) {
    const auto* elements = static_cast<const BFloat16*>(tensor.data);
    std::vector<float> widened(tensor.elements());
    for (size_t i = 0; i < widened.size(); ++i) widened[i] = Widen(elements[i]);
    WriteNpy({DType::kFloat32, tensor.shape, widened.data()}, out);
    return;
  }
  constexpr int64_t kPrefixBytes = 10;
  constexpr int64_t kAlignment = 64;
  std::string header =
      absl::StrCat("{'descr': '", SizeOf(tensor.dtype) == 1 ? "|" : "<", TypeCode(tensor.dtype),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape, ", "),
                   tensor.shape.size() == 1 ? ",), }" : "), }");
  header.resize(RoundUp(kPrefixBytes + std::ssize(header) + 1, kAlignment) - kPrefixBytes, ' ');
  header.back() = '\n';
  out << kNpyMagic << '\1' << '\0' << static_cast<char>(header.size() & 0xFF)
      << static_cast<char>(header.size() >> 8) << header << BytesOf(tensor);
}

}  // namespace tdreduce::cli
