#pragma once

#include <functional>
#include <memory>

namespace tdreduce::server {

// A stack on which functions run one after another. Each can stop midway, and be resumed from any
// thread. For one thread at a time.
class Fiber {
 public:
  // Throws std::bad_alloc if the system has no room for the stack.
  Fiber();
  // Requires that no function is suspended.
  ~Fiber();

  // These two run the function until it suspends or returns, and tell whether it has returned. It
  // must outlive that, and must not throw.
  bool Start(const std::function<void()>& body);
  bool Resume();

  // For the running function: goes back to the caller of Start or Resume.
  void Suspend();

 private:
  class Context;

  const std::unique_ptr<Context> context_;
};

}  // namespace tdreduce::server
