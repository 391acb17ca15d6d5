#pragma once

#include "absl/status/status.h"
#include "server/handlers/call.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {

absl::Status InspectFiles(Call& call, const codec::Envelope<v1::InspectFilesRequest>& request,
                          codec::Envelope<v1::InspectFilesResponse>& response);

}  // namespace tdreduce::server
