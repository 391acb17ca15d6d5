#pragma once

#include "client/cli/options/arguments.h"
#include "client/cli/outcome.h"
#include "tdreduce/client.h"

// Each command prints its results, and leaves errors to the caller.
namespace tdreduce::cli {

// For ops, segment_reduce and scatter_reduce.
Outcome RunReduce(Arguments arguments, const Client& client);
Outcome RunMerge(const Arguments& arguments, const Client& client);
Outcome RunDescribe(const Arguments& arguments, const Client& client);
Outcome RunDiff(const Arguments& arguments, const Client& client);
Outcome RunAverage(const Arguments& arguments, const Client& client);
Outcome RunInfo(const Arguments& arguments, const Client& client);

}  // namespace tdreduce::cli
