#pragma once

namespace tdreduce::cpu {

// Says that its thread keeps another one busy. While it exists, Workers of two threads give that
// thread's work to just one, since sharing short tasks with a busy core costs more than it gains.
// Results do not depend on it.
class SpareThread {
 public:
  SpareThread() { ++count_; }
  SpareThread(const SpareThread&) = delete;
  SpareThread& operator=(const SpareThread&) = delete;
  ~SpareThread() { --count_; }

  static bool IsWanted() { return count_ > 0; }

 private:
  static inline thread_local int count_ = 0;
};

}  // namespace tdreduce::cpu
