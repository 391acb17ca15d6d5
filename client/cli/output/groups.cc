#include "client/cli/output/groups.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/civil_time.h"
#include "client/cli/output/report.h"
#include "client/cli/output/table.h"
#include "engine/formats/json.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

constexpr int64_t kMaxPrintedGroups = 100;
constexpr size_t kMaxGroupColumns = 16;
constexpr int64_t kNotATime = INT64_MIN;

// As NumPy prints it, for its usual units.
std::optional<std::string> DateText(int64_t ticks, std::string_view unit) {
  const absl::CivilSecond epoch(1970, 1, 1);
  for (const auto& [name, digits, per_second] :
       {std::tuple("[ms]", 3, 1'000), std::tuple("[us]", 6, 1'000'000),
        std::tuple("[ns]", 9, 1'000'000'000)}) {
    if (unit != name) continue;
    const int64_t rest = ticks % per_second;
    return absl::StrFormat("%s.%0*d",
                           absl::FormatCivilTime(epoch + (ticks / per_second - (rest < 0 ? 1 : 0))),
                           digits, rest < 0 ? rest + per_second : rest);
  }
  if (std::abs(ticks) > int64_t{1} << 48) return std::nullopt;
  if (unit == "[s]") return absl::FormatCivilTime(epoch + ticks);
  if (unit == "[m]") return absl::FormatCivilTime(absl::CivilMinute(epoch) + ticks);
  if (unit == "[h]") return absl::FormatCivilTime(absl::CivilHour(epoch) + ticks);
  if (unit == "[D]") return absl::FormatCivilTime(absl::CivilDay(epoch) + ticks);
  if (unit == "[W]") return absl::FormatCivilTime(absl::CivilDay(epoch) + 7 * ticks);
  if (unit == "[M]") return absl::FormatCivilTime(absl::CivilMonth(epoch) + ticks);
  if (unit == "[Y]") return absl::FormatCivilTime(absl::CivilYear(epoch) + ticks);
  return std::nullopt;
}

// The key of a group, if it is no plain number.
std::optional<std::string> KeyText(const Tensor& keys, const std::string& key_type, int64_t group) {
  if (key_type == formats::kTextKeys && keys.dtype == DType::kUInt8 && keys.shape.size() == 2) {
    const int64_t width = keys.shape[1];
    const std::string_view padded(static_cast<const char*>(keys.data) + group * width, width);
    return std::string(padded.substr(0, padded.find_last_not_of('\0') + 1));
  }
  if (key_type.empty() || keys.dtype != DType::kInt64) return std::nullopt;
  const int64_t ticks = static_cast<const int64_t*>(keys.data)[group];
  if (ticks == kNotATime) return "NaT";
  const std::string unit = key_type.substr(std::min(key_type.find('['), key_type.size()));
  const std::string plain = absl::StrCat(ticks, " ", unit);
  return key_type.starts_with("datetime64") ? DateText(ticks, unit).value_or(plain) : plain;
}

std::string KeyCell(const Tensor& keys, const std::string& key_type, int64_t group) {
  const std::optional<std::string> text = KeyText(keys, key_type, group);
  return text ? *text : formats::JsonElement(keys, group);
}

std::string GroupCell(const Tensor& results, int64_t group) {
  Tensor row{results.dtype, Shape(results.shape.begin() + 1, results.shape.end())};
  row.data = static_cast<const char*>(results.data) + group * row.bytes();
  return row.shape.empty() ? BriefElement(row, 0) : BriefValues(row);
}

}  // namespace

bool PrintGroups(std::span<const Result> results, const Arguments& arguments, std::ostream& out) {
  const auto has_other_rows = [](const Reduction& reduction) {
    return KeepsShape(reduction.op) || !reduction.quantiles.empty();
  };
  if (arguments.dim_option != DimOption::kNone ||
      std::ranges::any_of(arguments.reductions, has_other_rows)) {
    return false;
  }
  const auto& keys = std::get<Tensor>(results.back().value);
  const int64_t groups = keys.shape.front();
  std::vector<Row> rows = {{arguments.input.index.key.value_or("key")}};
  std::vector<const Tensor*> columns;
  for (const Result& result : results.first(results.size() - 1)) {
    for (const auto& [name, tensor] : formats::Flatten(result.value)) {
      rows.front().push_back(name.empty() ? result.name : result.name + "." + name);
      columns.push_back(tensor);
    }
  }
  if (columns.size() > kMaxGroupColumns) return false;
  for (int64_t group = 0; group < std::min(groups, kMaxPrintedGroups); ++group) {
    Row& row = rows.emplace_back(Row{KeyCell(keys, arguments.key_type, group)});
    for (const Tensor* column : columns) row.push_back(GroupCell(*column, group));
  }
  PrintTable(rows, 1, out);
  if (groups > kMaxPrintedGroups) {
    out << "... " << groups << " groups in all, which --json or --output gives\n";
  }
  return true;
}

std::string BriefKeys(const Tensor& keys, const std::string& key_type) {
  constexpr size_t kCharacters = 56;
  std::string text = "[";
  for (int64_t group = 0; group < keys.shape.front(); ++group) {
    if (group > 0) text += ", ";
    if (text.size() >= kCharacters) return text + "...]";
    text += KeyCell(keys, key_type, group);
  }
  return text + "]";
}

absl::Status WriteGroupsJson(std::span<const Result> results, const std::string& key_type,
                             std::ostream& out) {
  TensorDict others;
  for (const Result& result : results.first(results.size() - 1)) {
    others.entries.push_back({result.name, result.value});
  }
  std::ostringstream object;
  TDREDUCE_RETURN_IF_ERROR(formats::WriteJson(others, object));
  const auto& keys = std::get<Tensor>(results.back().value);
  out << "{\n  " << formats::JsonString(kKeysResult) << ": [";
  for (int64_t group = 0; group < keys.shape.front(); ++group) {
    const std::optional<std::string> text = KeyText(keys, key_type, group);
    out << (group > 0 ? ", " : "")
        << (text ? formats::JsonString(*text) : formats::JsonElement(keys, group));
  }
  out << "]," << object.view().substr(1);  // Without its opening brace.
  return absl::OkStatus();
}

}  // namespace tdreduce::cli
