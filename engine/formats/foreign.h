#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "engine/formats/bytes.h"

// Files that no reader here takes. Each error names the format, with a command that reads it or
// converts it. `path` is for that command.
namespace tdreduce::formats {

// Fails if the file's signature or extension is that of such a format. Call it only for a file that
// lacks the signature of its reader.
absl::Status CheckNotForeign(Bytes& file, const std::string& path);

// Fails if text that did not parse as JSON looks like CSV or the output of numpy.savetxt. `start`
// is its first bytes.
absl::Status CheckNotTextTable(std::string_view start, const std::string& path);

// For a file from torch.save, whether it is a zip archive or a bare pickle.
absl::Status RefusePickle(const char* what);

// The text as one word for a shell.
std::string ShellWord(const std::string& word);

}  // namespace tdreduce::formats
