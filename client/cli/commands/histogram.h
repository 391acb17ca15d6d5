#pragma once

#include "client/cli/input/input.h"
#include "client/cli/options/arguments.h"
#include "client/cli/outcome.h"
#include "tdreduce/client.h"

// The op histogram, as a picture.
namespace tdreduce::cli {

// Whether it is the only op, and its results would otherwise go into a table.
bool DrawsHistograms(const Arguments& arguments);

Outcome DrawHistograms(Arguments arguments, const Input& input, const Client& client);

}  // namespace tdreduce::cli
