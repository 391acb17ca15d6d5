#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "proto/codec/values.h"
#include "tdreduce/reduction.h"

namespace tdreduce::server {

// Room in a reply for the metrics.
inline constexpr int64_t kMetricsBytes = 1024;

// Adds the results to a response or an outline. Those from `first_gradient` on are gradients.
template <class Response>
void WriteResults(std::span<const Result> results, size_t first_gradient, codec::Form form,
                  Response& response, codec::Payloads& payloads) {
  const auto place_of = [&]([[maybe_unused]] size_t result) {
    if constexpr (requires { response.gradients(); }) {
      if (result >= first_gradient) return response.add_gradients();
    }
    return response.add_results();
  };
  for (size_t i = 0; i < results.size(); ++i) {
    auto& proto = *place_of(i);
    proto.set_name(results[i].name);
    codec::WriteValue(results[i].value, form, *proto.mutable_value(), payloads);
  }
}

// Upper bounds for a reply with these results and the metrics, from shapes alone.
codec::WriteCost CostOfReply(std::span<const Result> results, codec::Form form, bool with_elements);

}  // namespace tdreduce::server
