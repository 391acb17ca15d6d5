#include <iostream>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cli/files.h"
#include "client/cli/formats/formats.h"
#include "client/cli/formats/json.h"
#include "client/cli/input.h"
#include "client/cli/report.h"
#include "client/cli/table.h"
#include "client/cli/upload.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

// The value of a single op, or else a dict with a key for each op.
Value Combine(const std::vector<Result>& results) {
  if (results.size() == 1) return results.front().value;
  TensorDict dict;
  for (const Result& result : results) dict.entries.push_back({result.name, result.value});
  return dict;
}

void PrintResults(const std::vector<Result>& results, bool with_values) {
  std::vector<Row> rows = {{"op", "key", "shape", "dtype", with_values ? "values" : ""}};
  for (const Result& result : results) {
    for (const auto& [name, tensor] : Flatten(result.value)) {
      rows.push_back({result.name, name, FormatShape(tensor->shape), DTypeName(tensor->dtype),
                      with_values ? BriefValues(*tensor) : ""});
    }
  }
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
    absl::StrAppend(out, JsonString(entry.key), ": ", LayoutJson(entry.value));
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

absl::Status Save(const Reply& reply, const std::string& path) {
  const absl::Status status = WriteAtomically(path, [&](std::ostream& out) -> absl::Status {
    if (!reply.partial) {
      return Write(*FormatOfName(path), Combine(reply.results), reply.results.front().name, out);
    }
    TDREDUCE_ASSIGN_OR_RETURN(const std::string bytes, SerializePartial(*reply.partial));
    out << bytes;
    return absl::OkStatus();
  });
  if (!status.ok()) return Within("cannot write " + path, status);
  std::cout << "wrote " << Printable(path) << '\n';
  return absl::OkStatus();
}

absl::Status Deliver(const Reply& reply, const Arguments& arguments) {
  if (!arguments.output_file.empty()) return Save(reply, arguments.output_file);
  if (arguments.call.validate_only) {
    PrintPlan(reply, arguments.json);
  } else if (arguments.json) {
    return WriteJson(Combine(reply.results), std::cout);
  } else {
    PrintResults(reply.results, true);
  }
  return absl::OkStatus();
}

Outcome Conclude(const absl::StatusOr<Reply>& reply, const Arguments& arguments) {
  if (!reply.ok()) return CallFailure(reply.status());
  if (const absl::Status status = Deliver(*reply, arguments); !status.ok()) {
    return Failure(ExitCode::kCannotWrite, status);
  }
  ReportDevice(reply->metrics, arguments.json);
  return {};
}

absl::StatusOr<PartialResult> ReadPartial(Bytes& file) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file.Text(0, kTellingBytes));
  if (start.empty()) return Invalid("is empty");
  if (start.starts_with('{') || start.starts_with('[') ||
      DetectFormat(start, "") != Format::kJson) {
    return Invalid("holds tensors; merge takes what --output NAME.partial wrote");
  }
  TDREDUCE_ASSIGN_OR_RETURN(const std::string bytes, file.Text());
  return ParsePartial(bytes);
}

// The server knows a partial only by its number.
absl::Status WithFileName(const absl::Status& error, const std::vector<InputFile>& files) {
  for (size_t i = 0; i < files.size(); ++i) {
    absl::string_view cause = error.message();
    if (absl::ConsumePrefix(&cause, absl::StrCat("partials[", i, "]"))) {
      return {error.code(), absl::StrCat(files[i].name, cause)};
    }
  }
  return error;
}

}  // namespace

Outcome RunReduce(const Arguments& arguments, const Client& client) {
  const absl::StatusOr<Input> input = OpenInput(arguments.input);
  if (!input.ok()) return Failure(ExitCode::kBadInput, input.status());
  return Conclude(Upload(arguments, *input, client), arguments);
}

Outcome RunMerge(const Arguments& arguments, const Client& client) {
  const absl::StatusOr<std::vector<InputFile>> files = OpenFiles(arguments.input.files);
  if (!files.ok()) return Failure(ExitCode::kBadInput, files.status());
  std::vector<PartialResult> partials;
  for (const auto& [name, bytes] : *files) {
    absl::StatusOr<PartialResult> partial = ReadPartial(*bytes);
    if (!partial.ok()) return Failure(ExitCode::kBadInput, Within(name, partial.status()));
    partials.push_back(*std::move(partial));
  }
  const absl::StatusOr<Reply> reply =
      client.MergePartials(partials, arguments.merge_dim, arguments.call);
  return reply.ok() ? Conclude(reply, arguments)
                    : CallFailure(WithFileName(reply.status(), *files));
}

}  // namespace tdreduce::cli
