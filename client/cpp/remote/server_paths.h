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

// Empties the values that lie on the server, and an index that does. Fails if the request has no
// such argument.
absl::Status ClearArguments(const ServerArguments& arguments, core::Request& request);
// Puts them into the message of that request.
void WriteArguments(const ServerArguments& arguments, v1::ComputeRequest& message);

absl::StatusOr<FilesOutline> ReadFilesOutline(codec::Slices bytes);

}  // namespace sdk
}  // namespace tdreduce
