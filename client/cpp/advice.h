#pragma once

namespace tdreduce {
inline namespace sdk {

// These two end the error for an address at which nobody listens. The CLI replaces the second with
// its own advice, --local.
inline constexpr char kStartAServer[] = ". Start a server with `tdreduce-server`, or ";
inline constexpr char kDoWithoutAServer[] = "compute in this process with Client::Local()";

}  // namespace sdk
}  // namespace tdreduce
