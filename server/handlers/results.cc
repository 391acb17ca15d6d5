#include "server/handlers/results.h"

namespace tdreduce::server {
namespace {

// Room in a reply for the tags and lengths around each result.
constexpr int64_t kResultBytes = 16;

}  // namespace

codec::WriteCost CostOfReply(std::span<const Result> results, codec::Form form,
                             bool with_elements) {
  codec::WriteCost total{.wire_bytes = kMetricsBytes};
  for (const Result& result : results) {
    const codec::WriteCost cost = codec::CostOfWriting(result.value, form, with_elements);
    total.wire_bytes += kResultBytes + std::ssize(result.name) + cost.wire_bytes;
    total.memory_bytes += cost.memory_bytes;
  }
  return total;
}

}  // namespace tdreduce::server
