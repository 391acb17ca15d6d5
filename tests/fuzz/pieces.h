#pragma once

#include "tests/fuzz/composer.h"

namespace tdreduce::fuzz {

// Makes partials of some pieces, damages them as an untrusted sender might, and merges them.
void TryMergePartials(Composer& composer);

void TryReduceStream(Composer& composer);

}  // namespace tdreduce::fuzz
