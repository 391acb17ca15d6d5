#pragma once

#include <optional>

#include "engine/formats/json.h"
#include "engine/formats/json/document.h"

namespace tdreduce::formats {

// pandas' orients "split" and "table" keep a frame's column names and index apart from its data.
// If the document is one of those, makes its root an object of columns, or the list of a series,
// and gives the rows' labels. They are empty if the index was left out.
absl::StatusOr<std::optional<Labels>> MakeFrameColumns(JsonDocument& document);

}  // namespace tdreduce::formats
