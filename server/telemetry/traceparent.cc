#include "server/telemetry/traceparent.h"

#include <algorithm>

namespace tdreduce::server {

std::string ValidTraceparent(std::string_view header) {
  constexpr std::string_view kForm = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  const std::string_view known = header.substr(0, kForm.size());
  const auto matches = [](char given, char form) {
    return form == '-' ? given == '-'
                       : (given >= '0' && given <= '9') || (given >= 'a' && given <= 'f');
  };
  if (!std::ranges::equal(known, kForm, matches) || known.starts_with("ff")) return {};
  // Later versions may add fields.
  if (header.size() > known.size() && (known.starts_with("00") || header[known.size()] != '-')) {
    return {};
  }
  for (const std::string_view id : {known.substr(3, 32), known.substr(36, 16)}) {
    if (id.find_first_not_of('0') == std::string_view::npos) return {};
  }
  return std::string(known);
}

}  // namespace tdreduce::server
