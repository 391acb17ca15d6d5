#pragma once

#include "absl/status/statusor.h"
#include "engine/core/request.h"
#include "proto/codec/slice_reader.h"
#include "tdreduce/server_path.h"
#include "tdreduce/v1/service.pb.h"

// Between ServerPath and the messages of the service.

namespace tdreduce {
inline namespace sdk {

void WriteFiles(const ServerPath& path, v1::Files& proto);

// Empties each value or index of the request that `arguments` names on the server. Fails if the
// request has no such argument.
absl::Status ClearArguments(const ServerArguments& arguments, core::Request& request);
// Writes the paths into the request's message, in the places that ClearArguments has emptied.
void WriteArguments(const ServerArguments& arguments, v1::ComputeRequest& message);

absl::StatusOr<FilesOutline> ReadFilesOutline(codec::Slices bytes);

}  // namespace sdk
}  // namespace tdreduce
