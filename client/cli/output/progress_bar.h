#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace tdreduce::cli {

// One line on standard error, if that is a terminal. Destruction wipes it.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  void Show(int64_t sent_bytes, int64_t total_bytes);

 private:
  const bool on_terminal_;
  absl::Time start_ = absl::InfinitePast();
  absl::Time drawn_ = absl::InfinitePast();
  size_t length_ = 0;  // Of the line on the screen.
};

}  // namespace tdreduce::cli
