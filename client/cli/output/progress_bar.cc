#include "client/cli/output/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/cli/output/report.h"

namespace tdreduce::cli {
namespace {

constexpr absl::Duration kRedrawAfter = absl::Milliseconds(100);
constexpr int64_t kMinBytes = 1 << 20;  // Less is done before a bar could be read.
constexpr int kBarLength = 24;

// A line that filled the last column would wrap, and could not be drawn over.
size_t LongestLine() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (length_ > 0) std::cerr << '\r' + std::string(length_, ' ') + '\r';
}

void ProgressBar::Show(int64_t sent_bytes, int64_t total_bytes) {
  if (!on_terminal_ || total_bytes < kMinBytes) return;
  const absl::Time now = absl::Now();
  if (length_ == 0) start_ = now;
  if (now - drawn_ < kRedrawAfter && sent_bytes < total_bytes) return;
  drawn_ = now;

  const double share = std::min(static_cast<double>(sent_bytes) / total_bytes, 1.0);
  std::string line = absl::StrFormat("%3d%% [%-*s] %s of %s", static_cast<int>(100 * share),
                                     kBarLength, std::string(kBarLength * share, '='),
                                     ByteSize(sent_bytes), ByteSize(total_bytes));
  if (const double seconds = absl::ToDoubleSeconds(now - start_); seconds > 0 && sent_bytes > 0) {
    absl::StrAppendFormat(&line, ", %s/s, %.0f s left", ByteSize(sent_bytes / seconds),
                          seconds * (1 - share) / share);
  }
  length_ = std::min(std::max(length_, line.size()), LongestLine());
  line.resize(length_, ' ');
  std::cerr << '\r' + line;
}

}  // namespace tdreduce::cli
