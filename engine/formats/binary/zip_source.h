#pragma once

#include <zip.h>

#include <memory>
#include <ostream>

#include "engine/formats/bytes.h"

namespace tdreduce::formats {

// A source of libzip's that reads `bytes`. If there is `out`, which must be seekable, an archive
// opened on the source is written there. Null if memory is out.
zip_source_t* NewZipSource(std::shared_ptr<Bytes> bytes, std::ostream* out = nullptr);

}  // namespace tdreduce::formats
