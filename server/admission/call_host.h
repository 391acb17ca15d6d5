#pragma once

#include <cstdint>

#include "engine/core/context.h"

namespace tdreduce::server {

// The memory and the turns of one call. It is used by the call's handler alone, and any method that
// returns a status may block.
//
// Admit is where a call waits for its share. What it reserves afterwards is drawn from that share,
// and only what exceeds it may wait again, or fail. A stream calls Admit for each chunk.
class CallHost : public core::Host {
 public:
  // What Allocate charges for a block: the pool rounds large sizes up by an eighth at most, and
  // small ones to a cache line.
  static int64_t BlockCost(int64_t bytes) { return bytes + bytes / 8 + 128; }

  // All that is reserved and allocated now, the messages that the transport holds included.
  virtual int64_t held_bytes() const = 0;
  // Frees all that was reserved or allocated for Lifetime::kPiece, as the handler's return does.
  // The rest lasts until the last message has been sent.
  virtual void EndPiece() = 0;
  // Makes all that is held for the piece last as long as the call.
  virtual void KeepPiece() = 0;
};

}  // namespace tdreduce::server
