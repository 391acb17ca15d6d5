#pragma once

#include "tdreduce/graph.h"
#include "tests/fuzz/composer.h"

namespace tdreduce::fuzz {

// Grows a graph node by node. Each is planned as it is added, which checks the refusal of a bad one
// and gives later nodes the shapes of a good one.
Graph ComposeGraph(Composer& composer);

}  // namespace tdreduce::fuzz
