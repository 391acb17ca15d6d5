#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "engine/formats/bytes.h"

// Files that no reader here takes. Each error names the format, with a command that reads it or
// converts it. `path` is for that command.
namespace tdreduce::formats {

// For what a signature or an extension tells. The file must not have a reader's signature.
absl::Status CheckNotForeign(Bytes& file, const std::string& path);

// For text that has failed as JSON, given its first bytes.
absl::Status CheckNotTextTable(std::string_view start, const std::string& path);

// For a file from torch.save, whether it is a zip archive or a bare pickle.
absl::Status RefusePickle(const char* what);

// The text as one word for a shell.
std::string ShellWord(const std::string& word);

}  // namespace tdreduce::formats
