#pragma once

#include <memory>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <string_view>

#include "engine/formats/bytes.h"
#include "engine/formats/contents.h"
#include "engine/formats/json.h"

// Chooses among the file formats. Nothing here opens an input, so any bytes can be tried on it.
namespace tdreduce::formats {

// What a reader is asked for.
struct OpenOptions {
  KeyFilter wanted;
  TableOptions tables;
  RowLabels& labels;  // For a format that labels rows to fill in.
};

// One row of the table of formats. Callers use Open below, which checks what `open` gives.
struct Format {
  const char* extension;
  // Text has one kind of number, so dtypes are inferred when it is read and lost when it is
  // written.
  bool is_text;
  // Given a file's first kTellingBytes.
  bool (*has_signature)(std::string_view start);
  absl::StatusOr<LazyValue> (*open)(const std::shared_ptr<Bytes>& file, const OpenOptions& options);
  // A format without nesting joins nested keys with dots, and one that needs a key for a plain
  // tensor uses `tensor_name`. `out` must be seekable.
  absl::Status (*write)(const Value& value, const std::string& tensor_name, std::ostream& out);
  // Where `write` would put the elements, so that they can be written in any order and need not be
  // in memory. Null, or nothing, if it does not store them as they are. A format that has no
  // metadata leaves it out.
  absl::StatusOr<std::optional<Placement>> (*place)(const Value& value,
                                                    const std::string& tensor_name,
                                                    const Metadata& metadata) = nullptr;
};

std::span<const Format> AllFormats();

// Such as ".safetensors, .npz, .npy, .json".
std::string AllExtensions();

// By extension, in any case. Null if it is no format's.
const Format* FormatOfName(const std::string& file_name);

inline constexpr int64_t kTellingBytes = 64;

// By the first kTellingBytes; failing that by the name, so that a damaged file is reported as what
// it was meant to be; failing that, JSON.
const Format& DetectFormat(std::string_view bytes, const std::string& file_name);

// Returns a value that passes ValidateValue and has UTF-8 keys. Of a binary format only the headers
// are read here. Memory use follows the number of bytes, not the sizes that they claim.
absl::StatusOr<LazyValue> Open(const Format& format, const std::shared_ptr<Bytes>& file,
                               const OpenOptions& options);

}  // namespace tdreduce::formats
