#pragma once

#include <grpcpp/server_context.h>

#include <chrono>
#include <mutex>
#include <unordered_map>

namespace tdreduce::server {

// The calls that gRPC is not yet done with. It cuts off those whose peer does not take their last
// message. Thread-safe.
class OpenCalls {
 public:
  using Clock = std::chrono::steady_clock;

  void Add(grpc::CallbackServerContext& call);
  // Has Tick cancel the call unless it is removed within `timeout`.
  void CutOffAfter(grpc::CallbackServerContext& call, Clock::duration timeout);
  // Returns whether it was cut off.
  bool Remove(grpc::CallbackServerContext& call);

  // To be called several times a second.
  void Tick();

  bool empty() const;

 private:
  struct Entry {
    Clock::time_point limit = Clock::time_point::max();
    bool was_cut_off = false;
  };

  mutable std::mutex mutex_;
  std::unordered_map<grpc::CallbackServerContext*, Entry> calls_;
};

}  // namespace tdreduce::server
