#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <string_view>

#include "client/cli/formats/contents.h"

// Chooses among the file formats. Nothing here touches a file, so any bytes can be tried on it.
namespace tdreduce::cli {

enum class Format : uint8_t { kJson, kNpy, kNpz, kSafetensors };

// By extension, in any case.
std::optional<Format> FormatOfName(const std::string& file_name);

// By the first bytes; failing that by the name, so that a damaged file is reported as what it was
// meant to be; failing that, JSON.
Format DetectFormat(std::string_view bytes, const std::string& file_name);

// Returns a value that passes ValidateValue, has UTF-8 keys and may point into `bytes`. Memory use
// follows the number of bytes, not the sizes that they claim.
absl::StatusOr<Contents> Read(Format format, std::string_view bytes, const KeyFilter& wanted,
                              Detail detail = Detail::kElements);

// Formats other than JSON join nested keys with dots. Those that need a key for a plain tensor use
// `tensor_name`.
absl::Status Write(Format format, const Value& value, const std::string& tensor_name,
                   std::ostream& out);

}  // namespace tdreduce::cli
