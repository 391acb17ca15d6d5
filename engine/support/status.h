#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define TDREDUCE_RETURN_IF_ERROR(expression)                                \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

// Assigns the value of a StatusOr to `target`, which may be a declaration, or returns its error.
#define TDREDUCE_ASSIGN_OR_RETURN(target, expression) \
  TDREDUCE_ASSIGN_OR_RETURN_VIA(TDREDUCE_PASTE(status_or_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot stand in parentheses.
#define TDREDUCE_ASSIGN_OR_RETURN_VIA(holder, target, expression) \
  auto holder = (expression);                                     \
  if (!holder.ok()) return std::move(holder).status();            \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)
#define TDREDUCE_PASTE(a, b) TDREDUCE_PASTE_EXPANDED(a, b)
#define TDREDUCE_PASTE_EXPANDED(a, b) a##b

namespace tdreduce {

// The caller's input is wrong. The parts are joined as by absl::StrCat.
template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The caller's input is past a limit.
template <class... Parts>
absl::Status TooLarge(const Parts&... parts) {
  return absl::ResourceExhaustedError(absl::StrCat(parts...));
}

// The same error with "<where>: " before its message.
inline absl::Status Within(const std::string& where, const absl::Status& error) {
  absl::Status located(error.code(), absl::StrCat(where, ": ", error.message()));
  error.ForEachPayload([&](auto type, const auto& detail) { located.SetPayload(type, detail); });
  return located;
}

}  // namespace tdreduce
