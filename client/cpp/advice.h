#pragma once

namespace tdreduce {
inline namespace sdk {

// These two end the error for an address at which nobody listens. The CLI has its own second one.
inline constexpr char kStartAServer[] = ". Start a server with `tdreduce-server`, or ";
inline constexpr char kDoWithoutAServer[] = "compute in this process with Client::Local()";

}  // namespace sdk
}  // namespace tdreduce
