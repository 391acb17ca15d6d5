#include "client/cli/output/output.h"

#include <iostream>

#include "absl/strings/str_join.h"
#include "client/cli/output/atomic_file.h"
#include "client/cli/output/groups.h"
#include "client/cli/output/report.h"
#include "client/cli/output/table.h"
#include "engine/formats/formats.h"
#include "engine/formats/json.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

void PrintResults(const std::vector<Result>& results, bool with_values,
                  const std::string& key_type = {}) {
  std::vector<Row> rows = {{"op", "key", "shape", "dtype", with_values ? "values" : ""}};
  for (const Result& result : results) {
    for (const auto& [name, tensor] : formats::Flatten(result.value)) {
      rows.push_back({result.name, name, FormatShape(tensor->shape), DTypeName(tensor->dtype),
                      with_values ? BriefValues(*tensor) : ""});
    }
  }
  if (!key_type.empty())
    rows.back().back() = BriefKeys(std::get<Tensor>(results.back().value), key_type);
  if (std::holds_alternative<Tensor>(results.front().value)) {
    for (Row& row : rows) row.erase(row.begin() + 1);  // There are no keys.
  }
  PrintTable(rows, rows.front().size(), std::cout);
}

std::string LayoutJson(const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    return absl::StrCat(R"({"shape": )", FormatShape(tensor->shape), R"(, "dtype": ")",
                        DTypeName(tensor->dtype), "\"}");
  }
  const auto member = [](std::string* out, const Entry& entry) {
    absl::StrAppend(out, formats::JsonString(entry.key), ": ", LayoutJson(entry.value));
  };
  return "{" + absl::StrJoin(std::get<TensorDict>(value).entries, ", ", member) + "}";
}

void PrintPlan(const Reply& reply, bool json) {
  if (json) {
    std::cout << R"({"results": )" << LayoutJson(Combine(reply.results))
              << R"(, "workspace_bytes": )" << reply.metrics.workspace_bytes << "}\n";
    return;
  }
  PrintResults(reply.results, false);
  std::cout << "workspace: " << ByteSize(reply.metrics.workspace_bytes) << '\n';
}

absl::Status Announce(const absl::Status& written, const std::string& path) {
  if (!written.ok()) return Within("cannot write " + path, written);
  std::cout << "wrote " << Printable(path) << '\n';
  return absl::OkStatus();
}

absl::Status Save(const Reply& reply, const Arguments& arguments) {
  const std::string& path = arguments.output_file;
  return WriteAtomically(path, [&](std::ostream& out) -> absl::Status {
    if (IsGroupBy(arguments)) return WriteGroupsJson(reply.results, arguments.key_type, out);
    if (!reply.partial) {
      return formats::FormatOfName(path)->write(Combine(reply.results), reply.results.front().name,
                                                out);
    }
    TDREDUCE_ASSIGN_OR_RETURN(const std::string bytes, SerializePartial(*reply.partial));
    out << bytes;
    return absl::OkStatus();
  });
}

absl::Status Deliver(const Reply& reply, const Arguments& arguments) {
  const std::string& path = arguments.output_file;
  if (!path.empty()) return Announce(Save(reply, arguments), path);
  if (arguments.call.validate_only) {
    PrintPlan(reply, arguments.json);
  } else if (arguments.json) {
    return IsGroupBy(arguments) ? WriteGroupsJson(reply.results, arguments.key_type, std::cout)
                                : formats::WriteJson(Combine(reply.results), std::cout);
  } else if (!IsGroupBy(arguments) || !PrintGroups(reply.results, arguments, std::cout)) {
    PrintResults(reply.results, true, arguments.key_type);
  }
  return absl::OkStatus();
}

}  // namespace

Outcome CheckOutput(const Arguments& arguments) {
  const std::string& path = arguments.output_file;
  const absl::Status status = path.empty() ? absl::OkStatus() : CheckWritable(path);
  if (status.ok()) return {};
  return Failure(ExitCode::kCannotWrite, Within("cannot write " + path, status));
}

Outcome Conclude(const absl::StatusOr<Reply>& reply, const Arguments& arguments) {
  if (!reply.ok()) return CallFailure(reply.status());
  if (const absl::Status status = Deliver(*reply, arguments); !status.ok()) {
    return Failure(ExitCode::kCannotWrite, status);
  }
  ReportDevice(reply->metrics, arguments.json);
  return {};
}

Outcome Conclude(const absl::StatusOr<Reply>& reply, ResultFile& file, const Arguments& arguments) {
  if (!reply.ok() && file.status().ok()) return CallFailure(reply.status());
  const absl::Status status =
      Announce(reply.ok() ? file.Commit() : file.status(), arguments.output_file);
  if (!status.ok()) return Failure(ExitCode::kCannotWrite, status);
  ReportDevice(reply->metrics, arguments.json);
  return {};
}

}  // namespace tdreduce::cli
