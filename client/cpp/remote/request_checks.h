#pragma once

#include "engine/core/request.h"

namespace tdreduce {
inline namespace sdk {

// Whether the reply to a checked request takes at most `bytes`, whatever the planner makes of it.
bool HasSmallReply(const core::Request& request, int64_t bytes);

}  // namespace sdk
}  // namespace tdreduce
