#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "engine/formats/json.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"

namespace tdreduce::formats {
namespace {

// A shape such as [1000000000000, 0] takes no memory, but its brackets would fill a disk.
constexpr int64_t kMaxEmptyLists = int64_t{1} << 24;

template <class Float>
std::string FloatText(Float value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
  std::array<char, 32> digits;
  std::string text(digits.data(),
                   std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";  // Stays a float when read.
  return text;
}

void WriteLists(const Tensor& tensor, size_t dim, int64_t& index, std::ostream& out) {
  if (dim == tensor.shape.size()) {
    out << JsonElement(tensor, index++);
    return;
  }
  out << '[';
  for (int64_t i = 0; i < tensor.shape[dim]; ++i) {
    if (i > 0) out << ", ";
    WriteLists(tensor, dim + 1, index, out);
  }
  out << ']';
}

// A line for each key, and each tensor on one line.
void WriteValue(const Value& value, const std::string& indent, std::ostream& out) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    int64_t index = 0;
    WriteLists(*tensor, 0, index, out);
    return;
  }
  const std::vector<Entry>& entries = std::get<TensorDict>(value).entries;
  const std::string inner = indent + "  ";
  out << '{';
  for (const Entry& entry : entries) {
    out << (&entry == entries.data() ? "\n" : ",\n") << inner << JsonString(entry.key) << ": ";
    WriteValue(entry.value, inner, out);
  }
  if (!entries.empty()) out << '\n' << indent;
  out << '}';
}

}  // namespace

absl::Status WriteJson(const Value& value, std::ostream& out) {
  for (const auto& [name, tensor] : Flatten(value)) {
    int64_t lists = 1;
    for (const int64_t size : tensor->shape) {
      if (size == 0 && lists > kMaxEmptyLists) {
        return TooLarge("shape ", FormatShape(tensor->shape), " is too many empty lists for JSON");
      }
      lists *= size;
    }
  }
  WriteValue(value, "", out);
  out << '\n';
  return absl::OkStatus();
}

std::string JsonString(std::string_view text) {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>> writer(buffer);
  writer.String(text.data(), text.size());
  return absl::StrReplaceAll({buffer.GetString(), buffer.GetSize()}, {{"\x7f", "\\u007F"}});
}

std::string JsonElement(const Tensor& tensor, int64_t index) {
  return VisitDType(tensor.dtype, [&]<class T>(T) -> std::string {
    const auto value = Widen(static_cast<const T*>(tensor.data)[index]);
    if constexpr (std::is_same_v<T, Bool>) {
      return value != 0 ? "true" : "false";
    } else if constexpr (std::is_integral_v<T>) {
      return std::to_string(value);
    } else {
      return FloatText(value);
    }
  });
}

}  // namespace tdreduce::formats
