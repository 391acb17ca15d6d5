#pragma once

namespace tdreduce::cpu {

// True on Zen 5. It takes up to an eighth less time to prefetch one stream than four, and gains as
// much by going down columns in tiles of few rows. No bit of a result depends on this.
bool PrefersReadingInOrder();

}  // namespace tdreduce::cpu
