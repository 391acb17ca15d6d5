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
#include "engine/formats/reading.h"

// Chooses among the file formats.
namespace tdreduce::formats {

// One row of the table of formats. Callers use Open below, which checks what `open` gives.
struct Format {
  const char* extension;
  // Text has one kind of number, so dtypes are inferred when it is read and lost when it is
  // written.
  bool is_text;
  // `start` has the file's first kTellingBytes. Null if only the extension tells.
  bool (*has_signature)(std::string_view start, Bytes& file);
  absl::StatusOr<LazyValue> (*open)(const std::shared_ptr<Bytes>& file, const OpenOptions& options);
  // A format without nesting joins nested keys with dots, and one that needs a key for a plain
  // tensor uses `tensor_name`. `out` must be seekable. Null if the format is only read.
  absl::Status (*write)(const Value& value, const std::string& tensor_name, std::ostream& out);
  // Where `write` would put the elements, so that they can be written in any order and need not be
  // in memory. Null, or nothing, if it does not store them as they are. A format that has no
  // metadata leaves it out.
  absl::StatusOr<std::optional<Placement>> (*place)(const Value& value,
                                                    const std::string& tensor_name,
                                                    const Metadata& metadata) = nullptr;
};

std::span<const Format> AllFormats();

// The extensions of the formats that can be written, such as ".safetensors, .npz, .npy, .json".
std::string AllExtensions();

// The format to write, by its extension in any case. Null if there is none.
const Format* FormatOfName(const std::string& file_name);

// The format to read a file as: by its signature; failing that by its name, so that a damaged file
// is reported as what it was meant to be; failing that, JSON.
const Format& DetectFormat(Bytes& file, const std::string& file_name);

// Returns a value that passes ValidateValue and has UTF-8 keys. Of a binary format only the headers
// are read here. Memory use follows the number of bytes, not the sizes that they claim.
absl::StatusOr<LazyValue> Open(const Format& format, const std::shared_ptr<Bytes>& file,
                               const OpenOptions& options);

// The checks that Open applies to a reader's result, for readers of folders, which bypass Open.
absl::StatusOr<LazyValue> Checked(absl::StatusOr<LazyValue> value, const Findings& findings);

}  // namespace tdreduce::formats
