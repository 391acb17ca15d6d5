#pragma once

#include <map>

#include "absl/status/status.h"
#include "engine/formats/json.h"
#include "engine/formats/json/document.h"
#include "engine/formats/option_names.h"

namespace tdreduce::formats {

// pandas writes a column, or a table by its rows, as an object whose keys are the rows' labels.
// Makes each such object a list. Gives an error for each object that has several readings.
std::map<JsonDocument::Node, absl::Status> MakeRowsLists(JsonDocument& document,
                                                         const TableOptions& options,
                                                         const OptionNames& names);

}  // namespace tdreduce::formats
