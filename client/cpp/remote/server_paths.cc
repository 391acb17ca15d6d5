#include "client/cpp/remote/server_paths.h"

#include <utility>

#include "client/cpp/remote/replies.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {
inline namespace sdk {
namespace {

static_assert(static_cast<int>(ServerPath::Joining::kStack) == v1::JOINING_STACK);
static_assert(static_cast<int>(ServerPath::Orient::kColumns) == v1::ORIENT_COLUMNS);
static_assert(static_cast<int>(ServerPath::Orient::kKeys) == v1::ORIENT_KEYS);

template <class Message>
void WriteArgumentsOf(const ServerArguments& arguments, Message& message) {
  const auto& [input, mask, weights, reset, index, src, graph_inputs] = arguments;
  if (input) WriteFiles(*input, *message.mutable_input()->mutable_files());
  if constexpr (requires { message.mask(); }) {
    if (mask) WriteFiles(*mask, *message.mutable_mask()->mutable_files());
    if (weights) WriteFiles(*weights, *message.mutable_weights()->mutable_files());
  }
  if constexpr (requires { message.has_reset(); }) {
    if (reset) WriteFiles(*reset, *message.mutable_reset()->mutable_files());
  }
  if constexpr (requires { message.src(); }) {
    if (src) WriteFiles(*src, *message.mutable_src()->mutable_files());
  }
  if constexpr (requires { message.index(); }) {
    if (!index) return;
    message.clear_index();
    WriteFiles(*index, *message.mutable_index_files());
  }
}

}  // namespace

void WriteFiles(const ServerPath& path, v1::Files& proto) {
  for (const std::string& each : path.paths) proto.add_paths(each);
  for (const std::string& each : path.select) proto.add_select(each);
  for (const std::string& each : path.exclude) proto.add_exclude(each);
  for (const std::string& each : path.key) proto.add_key(each);
  proto.set_joining(static_cast<v1::Joining>(path.joining));
  proto.set_orient(static_cast<v1::Orient>(path.orient));
  if (path.batch_dims) proto.set_batch_dims(*path.batch_dims);
  proto.set_skip_unreadable(path.skip_unreadable);
  proto.set_widen_floats(path.widen_floats);
  if (path.outline_checksum) proto.set_outline_checksum(*path.outline_checksum);
  for (const int64_t entry : path.omitted_entries) proto.add_omitted_entries(entry);
  proto.set_as_keys(path.as_keys);
}

absl::Status ClearArguments(const ServerArguments& arguments, core::Request& request) {
  ServerArguments left = arguments;
  const auto clear = [](std::optional<ServerPath>& path, auto& place, const auto& empty) {
    if (std::exchange(path, std::nullopt)) place = empty;
  };
  const Value no_value(std::in_place_type<TensorDict>);
  const Tensor no_index{DType::kInt64, {0}};
  if (auto* reduce = std::get_if<core::ReduceRequest>(&request)) {
    clear(left.input, reduce->input, no_value);
    clear(left.mask, reduce->weighting.mask, no_value);
    clear(left.weights, reduce->weighting.weights, no_value);
    if (!reduce->segments) clear(left.reset, reduce->weighting.reset, no_value);
    if (reduce->segments) clear(left.index, reduce->segments->index, no_index);
  } else if (auto* scatter = std::get_if<core::ScatterRequest>(&request)) {
    clear(left.input, scatter->input, no_value);
    clear(left.src, scatter->src, no_value);
    clear(left.index, scatter->scatter.index, no_index);
  } else {
    for (auto& [name, value] : std::get<Graph>(request).inputs) {
      if (left.graph_inputs.erase(name) > 0) value = no_value;
    }
  }
  if (!left.graph_inputs.empty()) {
    return Invalid("on_server: the call has no input ", Quote(left.graph_inputs.begin()->first));
  }
  return left.empty() ? absl::OkStatus() : Invalid("on_server has an argument that the call lacks");
}

void WriteArguments(const ServerArguments& arguments, v1::ComputeRequest& message) {
  if (message.has_reduce()) return WriteArgumentsOf(arguments, *message.mutable_reduce());
  if (message.has_segment_reduce()) {
    return WriteArgumentsOf(arguments, *message.mutable_segment_reduce());
  }
  if (message.has_scatter_reduce()) {
    return WriteArgumentsOf(arguments, *message.mutable_scatter_reduce());
  }
  for (v1::NamedInput& input : *message.mutable_evaluate()->mutable_inputs()) {
    const auto path = arguments.graph_inputs.find(input.name());
    if (path == arguments.graph_inputs.end()) continue;
    WriteFiles(path->second, *input.mutable_value()->mutable_files());
  }
}

absl::StatusOr<FilesOutline> ReadFilesOutline(codec::Slices bytes) {
  codec::Envelope<v1::InspectFilesResponse> response;
  BlockMemory memory;
  TDREDUCE_RETURN_IF_ERROR(DecodeReply(bytes, memory, response));
  const auto allocate = [&](int64_t size) { return memory(size); };
  const codec::ValueReader reader(response.payloads, allocate, /*elements_optional=*/true);
  FilesOutline outline{.checksum = response.message.outline_checksum(),
                       .key_type = response.message.key_type()};
  TDREDUCE_ASSIGN_OR_RETURN(outline.value,
                            reader.ReadWithoutElements(response.message.outline(), "outline"));
  for (const v1::UnreadableEntry& entry : response.message.unreadable()) {
    outline.unreadable.push_back({{entry.key().begin(), entry.key().end()}, entry.reason()});
  }
  return outline;
}

}  // namespace sdk
}  // namespace tdreduce
