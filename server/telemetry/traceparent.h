#pragma once

#include <string>
#include <string_view>

namespace tdreduce::server {

// The version, trace id, parent id and flags of a W3C `traceparent` header, as they came. Empty if
// the header is malformed, in which case the standard has it ignored.
std::string ValidTraceparent(std::string_view header);

}  // namespace tdreduce::server
