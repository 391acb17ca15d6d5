#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/plan/plan.h"
#include "engine/tensor/text.h"
#include "gmock/gmock.h"

// Plans as text, so that a test can state a whole result in one line.
namespace tdreduce::testing {

inline Tensor F32(Shape shape) { return {DType::kFloat32, std::move(shape)}; }

inline TensorDict Dict(Shape batch, std::vector<Entry> entries,
                       std::vector<std::string> names = {}) {
  return {std::move(batch), std::move(names), std::move(entries)};
}

// A value's batch size, dim names, keys and shapes, such as "[3]<x>{a:[3, 2] n:int64[3]}". float32
// goes unsaid.
inline std::string Text(const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    return (tensor->dtype == DType::kFloat32 ? "" : DTypeName(tensor->dtype)) +
           FormatShape(tensor->shape);
  }
  const auto& dict = std::get<TensorDict>(value);
  const auto entry = [](std::string* out, const Entry& e) { *out += e.key + ":" + Text(e.value); };
  return absl::StrCat(FormatShape(dict.batch_size),
                      dict.dim_names.empty() ? "" : "<" + absl::StrJoin(dict.dim_names, ",") + ">",
                      "{", absl::StrJoin(dict.entries, " ", entry), "}");
}

// The first result, or the error.
inline std::string Text(const absl::StatusOr<Plan>& plan) {
  return plan.ok() ? Text(plan->results.front().value) : plan.status().ToString();
}

inline std::string Planned(const Value& input, const Reduction& reduction,
                           const Weighting& weighting = {}) {
  return Text(PlanReduce(input, {&reduction, 1}, weighting));
}

// These match the text of an error.
inline auto IsInvalid(const char* text) {
  return ::testing::AllOf(::testing::StartsWith("INVALID_ARGUMENT"), ::testing::HasSubstr(text));
}

inline auto IsTooLarge(const char* text) {
  return ::testing::AllOf(::testing::StartsWith("RESOURCE_EXHAUSTED"), ::testing::HasSubstr(text));
}

}  // namespace tdreduce::testing
