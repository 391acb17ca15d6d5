#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "absl/status/status.h"

namespace tdreduce::server {

// Decides which calls get memory, and when. It never blocks, reads no clock and takes nothing back
// from a call that is running. Thread-safe.
//
// A call asks for its whole share at once, and the share lies in one of three pools:
//  - The main pool serves calls in order of arrival. Those that fit go past one that waits, as long
//    as it must wait anyway: for earlier calls, for streams, or for calls with far more work. Calls
//    that have yet to learn their needs get about half of the pool, so that they can be admitted.
//  - The reserve serves short calls that the main pool cannot take now.
//  - The slot holds one message of unknown size, so callers that declare nothing have a turn too.
class MemoryBudget {
 public:
  struct Options {
    int64_t main_bytes = 0;
    int64_t reserve_bytes = 0;
    int64_t max_message_bytes = 0;  // The size of the slot.
    int64_t max_waiting = 0;
  };

  enum class Stage : uint8_t {
    kNew,       // It can be refused and repeated at little cost.
    kStarted,   // A stream that has been told to send, but whose needs are not yet known.
    kAdmitted,  // Its share is all that it expects to need.
  };

  enum class Use : uint8_t {
    kShortCall,
    kLongCall,
    kStream,  // It may hold its share for any length of time.
    // These two ask for `max_message_bytes` beside what the call holds. A stream may well be idle,
    // so it comes last.
    kUnsizedRequest,
    kUnsizedStream,
  };

  // The work of a stream, and of any call before it is admitted.
  static constexpr double kUnknownWork = std::numeric_limits<double>::infinity();

  // Ten seconds or more of a core. Such a call goes past others only as a stream may.
  static constexpr double kLastingWork = 0x1p34;

  struct Request {
    Use use = Use::kShortCall;
    int64_t bytes = 0;           // The whole share, at most `main_bytes`.
    int64_t kept_bytes = 0;      // If the call must wait, its share first shrinks to this.
    Stage stage = Stage::kNew;   // That the call has reached once this is granted.
    int64_t later_bytes = 0;     // What it will probably need besides, to be admitted.
    double work = kUnknownWork;  // Of the whole call. It stands for how long the share is held.
  };

  // What one call holds. For one thread at a time.
  class Account;

  struct Load {
    int64_t waiting_calls = 0;
    int64_t admitted_calls = 0;
    int64_t bytes = 0;
    int64_t admitted_bytes = 0;  // Part of the above.
  };

  explicit MemoryBudget(const Options& options) : options_(options) {}

  const Options& options() const { return options_; }
  Load load() const;
  // The most bytes that admitted calls have held since this was last called.
  int64_t TakeAdmittedPeak();

 private:
  enum class Pool : uint8_t { kMain, kReserve, kSlot };

  struct Usage {
    int64_t main = 0;
    int64_t reserve = 0;
    int64_t slot = 0;
    int64_t main_unadmitted = 0;

    int64_t total() const { return main + reserve + slot; }
    void Add(const Account& account, int sign = 1);
  };

  struct Turn {
    int rank = 0;
    uint64_t arrival = 0;
    // NOLINTNEXTLINE(modernize-use-nullptr): the check misreads a defaulted comparison.
    auto operator<=>(const Turn&) const = default;
  };

  struct Grant {
    Account* account = nullptr;
    Pool pool = Pool::kMain;
  };

  class Line;

  bool MayEnterMain(const Account& account, const Usage& used) const;
  std::optional<Pool> PoolFor(const Account& account, const Usage& used, bool its_turn) const;
  std::optional<Grant> NextGrant(bool suppose_others_ended) const;
  Account* DeadlockVictim() const;
  void Settle();
  void Give(Account& account, Pool pool);
  void Decide(Account& account, absl::Status decision);
  template <class Change>
  void Update(Account& account, Change change);

  const Options options_;
  mutable std::mutex mutex_;
  std::list<const Account*> accounts_;  // In order of arrival.
  std::map<Turn, Account*> waiting_;
  uint64_t arrivals_ = 0;
  Usage used_;
  int64_t admitted_calls_ = 0;
  int64_t admitted_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

class MemoryBudget::Account {
 public:
  // `wake` is called when a request that had to wait is decided. It must not use the budget.
  Account(MemoryBudget& budget, std::function<void()> wake);
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  ~Account();

  // Returns nothing if the request must wait. It is refused, as overload, if the queue is full or
  // if the calls that wait hold what each other needs.
  std::optional<absl::Status> Ask(const Request& request);
  std::optional<absl::Status> decision() const;
  // Stops waiting, if the request is still undecided.
  void Withdraw();

  // Gives back what it holds beyond `bytes`.
  void ShrinkTo(int64_t bytes);
  int64_t bytes() const;

 private:
  friend class MemoryBudget;

  // Whether it may hold its share for longer than others can be asked to wait.
  bool is_lasting() const {
    return request_.use == Use::kStream ||
           (request_.stage == Stage::kAdmitted && request_.work >= kLastingWork);
  }
  bool is_unsized() const {
    return request_.use == Use::kUnsizedRequest || request_.use == Use::kUnsizedStream;
  }
  // What it will probably take of the main pool, beyond what it holds, until it is admitted.
  int64_t likely_growth() const { return request_.bytes + request_.later_bytes - held_.main; }
  void DropTo(int64_t bytes);

  MemoryBudget& budget_;
  const std::function<void()> wake_;
  // The budget's lock guards the rest.
  std::list<const Account*>::iterator place_;
  uint64_t arrival_ = 0;
  Stage stage_ = Stage::kNew;
  Usage held_;
  int64_t admitted_with_ = 0;
  Request request_;
  std::optional<Turn> turn_;  // While it waits.
  bool is_asking_ = false;    // Within Ask, which needs no waking.
  absl::Status decision_;
};

}  // namespace tdreduce::server
