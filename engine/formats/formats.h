#pragma once

#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>

#include "engine/formats/bytes.h"
#include "engine/formats/contents.h"
#include "engine/formats/json.h"

// Chooses among the file formats. Nothing here opens an input, so any bytes can be tried on it.
namespace tdreduce::cli {

enum class Format : uint8_t { kJson, kNpy, kNpz, kSafetensors };

// By extension, in any case.
std::optional<Format> FormatOfName(const std::string& file_name);

inline constexpr int64_t kTellingBytes = 64;

// By the first kTellingBytes; failing that by the name, so that a damaged file is reported as what
// it was meant to be; failing that, JSON.
Format DetectFormat(std::string_view bytes, const std::string& file_name);

// Returns a value that passes ValidateValue and has UTF-8 keys. Of a binary format only the headers
// are read here. Memory use follows the number of bytes, not the sizes that they claim.
absl::StatusOr<LazyValue> Open(Format format, const std::shared_ptr<Bytes>& file,
                               const KeyFilter& wanted, const TableOptions& tables = {},
                               RowLabels* labels = nullptr);

// Formats other than JSON join nested keys with dots. Those that need a key for a plain tensor use
// `tensor_name`. `out` must be seekable.
absl::Status Write(Format format, const Value& value, const std::string& tensor_name,
                   std::ostream& out);

}  // namespace tdreduce::cli
