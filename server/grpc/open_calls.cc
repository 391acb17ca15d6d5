#include "server/grpc/open_calls.h"

namespace tdreduce::server {

void OpenCalls::Add(grpc::CallbackServerContext& call) {
  const std::lock_guard lock(mutex_);
  calls_.try_emplace(&call);
}

void OpenCalls::CutOffAfter(grpc::CallbackServerContext& call, Clock::duration timeout) {
  const std::lock_guard lock(mutex_);
  calls_.at(&call).limit = Clock::now() + timeout;
}

bool OpenCalls::Remove(grpc::CallbackServerContext& call) {
  const std::lock_guard lock(mutex_);
  return calls_.extract(&call).mapped().was_cut_off;
}

void OpenCalls::Tick() {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  for (auto& [call, entry] : calls_) {
    if (entry.was_cut_off || now < entry.limit) continue;
    entry.was_cut_off = true;
    call->TryCancel();
  }
}

bool OpenCalls::empty() const {
  const std::lock_guard lock(mutex_);
  return calls_.empty();
}

}  // namespace tdreduce::server
