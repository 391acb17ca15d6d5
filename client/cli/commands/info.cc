#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/commands.h"
#include "client/cli/output/report.h"
#include "client/cli/output/table.h"
#include "engine/formats/json.h"

namespace tdreduce::cli {
namespace {

using NamedLimit = std::pair<std::string, int64_t>;

std::vector<NamedLimit> NamedLimits(const Limits& limits) {
  return {{"max_message_bytes", limits.max_message_bytes},
          {"max_memory_bytes", limits.max_memory_bytes},
          {"max_entries", limits.max_entries},
          {"max_result_entries", limits.max_result_entries},
          {"max_depth", limits.max_depth},
          {"max_rank", limits.max_rank},
          {"max_key_bytes", limits.max_key_bytes},
          {"max_reductions", limits.max_reductions},
          {"max_quantiles", limits.max_quantiles},
          {"max_nodes", limits.max_nodes}};
}

// The items, each as `text` gives it, with commas between.
template <class Item, class Text>
std::string Join(const std::vector<Item>& items, Text text) {
  return absl::StrJoin(items, ", ",
                       [&](std::string* out, const Item& item) { *out += text(item); });
}

void PrintInfoAsTable(const std::string& server, const Capabilities& capabilities) {
  std::vector<Row> rows = {{"server", server}, {"version", capabilities.version}};
  for (const DeviceInfo& device : capabilities.devices) {
    rows.push_back(
        {DeviceName(device.device),
         absl::StrCat(device.name, ", ",
                      device.device == Device::kCpu ? absl::StrCat("threads: ", device.threads)
                                                    : ByteSize(device.memory_bytes),
                      device.healthy ? "" : ", out of use: " + device.problem)});
  }
  for (const auto& [name, limit] : NamedLimits(capabilities.limits)) {
    if (limit == 0) continue;
    rows.push_back({name, name.ends_with("_bytes") ? ByteSize(limit) : absl::StrCat(limit)});
  }
  rows.push_back({"has_data_root", capabilities.has_data_root ? "yes" : "no"});
  rows.push_back({"ops", Join(capabilities.ops, OpName)});
  rows.push_back({"dtypes", Join(capabilities.dtypes, DTypeName)});
  PrintTable(rows, 2, std::cout);
}

std::string DeviceJson(const DeviceInfo& device) {
  return absl::StrCat(R"({"device": )", formats::JsonString(DeviceName(device.device)),
                      R"(, "name": )", formats::JsonString(device.name), R"(, "healthy": )",
                      device.healthy ? "true" : "false", R"(, "problem": )",
                      formats::JsonString(device.problem), R"(, "threads": )", device.threads,
                      R"(, "memory_bytes": )", device.memory_bytes, "}");
}

void PrintInfoAsJson(const std::string& server, const Capabilities& capabilities) {
  const auto limit = [](const NamedLimit& named) {
    return absl::StrCat(formats::JsonString(named.first), ": ", named.second);
  };
  const auto op = [](Op value) { return formats::JsonString(OpName(value)); };
  const auto dtype = [](DType value) { return formats::JsonString(DTypeName(value)); };
  std::cout << "{\n  \"server\": " << formats::JsonString(server)
            << ",\n  \"version\": " << formats::JsonString(capabilities.version)
            << ",\n  \"devices\": [" << Join(capabilities.devices, DeviceJson)
            << "],\n  \"limits\": {" << Join(NamedLimits(capabilities.limits), limit)
            << "},\n  \"has_data_root\": " << (capabilities.has_data_root ? "true" : "false")
            << ",\n  \"ops\": [" << Join(capabilities.ops, op) << "],\n  \"dtypes\": ["
            << Join(capabilities.dtypes, dtype) << "]\n}\n";
}

}  // namespace

Outcome RunInfo(const Arguments& arguments, const Client& client) {
  const absl::StatusOr<Capabilities> capabilities = client.GetCapabilities();
  if (!capabilities.ok()) return CallFailure(capabilities.status());
  const ConnectionArguments& connection = arguments.connection;
  (arguments.json ? PrintInfoAsJson : PrintInfoAsTable)(
      connection.local ? "local" : connection.server, *capabilities);
  return {};
}

}  // namespace tdreduce::cli
