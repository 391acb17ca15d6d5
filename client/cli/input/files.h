#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/formats/bytes.h"

// The errors here give the cause; callers add the file's name.
namespace tdreduce::cli {

// What is not a regular file, such as a pipe, is read to its end here: into memory if it is short,
// and otherwise into a temporary file. Any number of files may be open at once.
absl::StatusOr<std::shared_ptr<formats::Bytes>> OpenFile(const std::string& path);
absl::StatusOr<std::shared_ptr<formats::Bytes>> OpenStandardInput();

}  // namespace tdreduce::cli
