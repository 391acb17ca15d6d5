// The pool is our own because it must work in a forked child and set nothing for the process.
// oneTBB and OpenMP do neither.
#include "engine/cpu/runtime/workers.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "engine/cpu/runtime/spare_thread.h"

namespace tdreduce::cpu {
namespace {

// About 20 microseconds of work, which is what waking another thread costs.
constexpr int64_t kMinParallelElements = 1 << 16;
// About a millisecond of work, which is less than it may wait for another caller's threads.
constexpr int64_t kMaxUnqueuedElements = 1 << 22;
// A thread stays awake this long, which spans the gap between two batches of a call.
constexpr std::chrono::microseconds kSpinTime(300);

// How many forks lie between the process that loaded this code and this one.
int fork_depth = 0;
[[maybe_unused]] const int kCountsForks = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

// The tasks that one thread begins with.
struct alignas(64) Share {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

// One call of Workers::Run.
struct Loop {
  absl::FunctionRef<void(int64_t, int64_t)> body;
  std::span<Share> shares;
  const Loop* parent;  // The loop whose task began this one.
  std::atomic<bool> has_tasks = true;
  std::atomic<bool> has_failed = false;
  std::exception_ptr error = nullptr;
  int helpers = 0;  // Guarded by the pool's mutex.

  bool IsWithin(const Loop* outer) const {
    return parent == outer || (parent != nullptr && parent->IsWithin(outer));
  }
};

thread_local const Loop* running_loop = nullptr;
thread_local size_t helper_number = 0;  // From 1. All callers have 0.

// Runs tasks until all are taken, first from this thread's own share. So it reads one long stretch
// of memory, and from loop to loop the same one, which is then in its own cache. Ranges shrink
// towards the end of a share, so that threads finish together.
void RunTasks(Loop& loop) {
  constexpr int64_t kPartOfRest = 4;
  const Loop* const outer = std::exchange(running_loop, &loop);
  const size_t count = loop.shares.size();
  try {
    for (size_t i = 0; i < count; ++i) {
      Share& share = loop.shares[(helper_number + i) % count];
      for (int64_t begin = share.next; begin < share.end && loop.has_tasks;) {
        const int64_t end = count == 1
                                ? share.end
                                : begin + std::max<int64_t>((share.end - begin) / kPartOfRest, 1);
        if (!share.next.compare_exchange_weak(begin, end)) continue;
        loop.body(begin, end);
        begin = share.next;
      }
    }
  } catch (...) {
    if (!loop.has_failed.exchange(true)) loop.error = std::current_exception();
  }
  loop.has_tasks = false;
  running_loop = outer;
}

// A condition variable whose waiters spin before they sleep. All methods need the mutex.
class SpinningCondition {
 public:
  void Wait(std::unique_lock<std::mutex>& lock) {
    const uint64_t seen = notices_;
    const auto end = std::chrono::steady_clock::now() + kSpinTime;
    lock.unlock();
    while (notices_ == seen && std::chrono::steady_clock::now() < end) std::this_thread::yield();
    lock.lock();
    if (notices_ == seen) sleepers_.wait(lock);
  }

  void Notify(int64_t most_sleepers) {
    ++notices_;
    for (int64_t i = 0; i < most_sleepers; ++i) sleepers_.notify_one();
  }

  void NotifyAll() {
    ++notices_;
    sleepers_.notify_all();
  }

 private:
  std::atomic<uint64_t> notices_ = 0;
  std::condition_variable sleepers_;
};

}  // namespace

// At most `threads` threads run tasks at once, callers included. Callers get their places in turn,
// and helpers take those that are left.
class Workers::Pool {
 public:
  explicit Pool(int threads) : threads_(threads) {}

  ~Pool() {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
      for_helpers_.NotifyAll();
    }
    for (std::thread& helper : helpers_) helper.join();
  }

  // In a forked child the pool has no helpers, and its mutex may be locked for good.
  bool is_from_parent_process() const { return fork_depth_ != fork_depth; }
  bool has_callers() const { return callers_ > 0; }

  void Run(Loop& loop, bool alone) {
    std::unique_lock lock(mutex_);
    const bool is_nested = loop.parent != nullptr;
    if (!is_nested) TakePlace(lock);
    const absl::Cleanup leave = [&] {
      if (!is_nested) LeavePlace();
    };
    if (!alone) {
      StartHelpers();
      open_.push_back(&loop);
      for_helpers_.Notify(std::ssize(loop.shares) - 1);
      if (is_nested) for_callers_.NotifyAll();
    }
    lock.unlock();
    RunTasks(loop);
    lock.lock();
    std::erase(open_, &loop);
    while (loop.helpers > 0) {
      Loop* const inner = FindOpen(&loop);
      inner != nullptr ? Help(*inner, lock) : for_callers_.Wait(lock);
    }
  }

 private:
  void TakePlace(std::unique_lock<std::mutex>& lock) {
    ++callers_;
    const int64_t ticket = tickets_++;
    while (ticket != next_ticket_ || busy_ == threads_) for_callers_.Wait(lock);
    ++busy_;
    if (++next_ticket_ < tickets_) for_callers_.NotifyAll();
  }

  void LeavePlace() {
    --callers_;
    --busy_;
    for_callers_.NotifyAll();
    if (!open_.empty()) for_helpers_.Notify(1);
  }

  // The oldest loop with tasks left that is nested in `outer`, or any such loop if that is null.
  Loop* FindOpen(const Loop* outer) const {
    const auto found = std::ranges::find_if(
        open_, [&](const Loop* loop) { return loop->has_tasks && loop->IsWithin(outer); });
    return found == open_.end() ? nullptr : *found;
  }

  void Help(Loop& loop, std::unique_lock<std::mutex>& lock) {
    ++loop.helpers;
    lock.unlock();
    RunTasks(loop);
    lock.lock();
    --loop.helpers;
    for_callers_.NotifyAll();
  }

  void Serve(size_t number) {
    helper_number = number;
    pthread_setname_np(pthread_self(), "tdreduce");
    std::unique_lock lock(mutex_);
    while (!is_stopping_) {
      const bool has_place = busy_ < threads_ && next_ticket_ == tickets_;
      if (Loop* const loop = has_place ? FindOpen(nullptr) : nullptr) {
        ++busy_;
        Help(*loop, lock);
        --busy_;
      } else {
        for_helpers_.Wait(lock);
      }
    }
  }

  // Helpers block signals, which are meant for the program's own threads.
  void StartHelpers() {
    if (std::exchange(has_started_, true)) return;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
    try {
      while (std::ssize(helpers_) < threads_ - 1) {
        helpers_.emplace_back(&Pool::Serve, this, helpers_.size() + 1);
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer will do.
    }
  }

  const int threads_;
  const int fork_depth_ = fork_depth;
  std::atomic<int> callers_ = 0;  // Those that have a place, or wait for one.

  std::mutex mutex_;
  SpinningCondition for_callers_;
  SpinningCondition for_helpers_;
  std::vector<Loop*> open_;
  int busy_ = 0;
  int64_t tickets_ = 0;
  int64_t next_ticket_ = 0;
  bool has_started_ = false;
  bool is_stopping_ = false;
  std::vector<std::thread> helpers_;
};

Workers::Workers(int threads) : threads_(threads), pool_(new Pool(threads)) {}

Workers::~Workers() {
  if (Pool* const pool = pool_; !pool->is_from_parent_process()) delete pool;
}

Workers::Pool& Workers::OwnPool() {
  Pool* pool = pool_;
  if (!pool->is_from_parent_process()) return *pool;
  auto fresh = std::make_unique<Pool>(threads_);
  return pool_.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

void Workers::Run(int64_t tasks, int64_t elements, absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (tasks == 0) return;
  if (elements < kMinParallelElements) return body(0, tasks);
  Pool& pool = OwnPool();
  if (running_loop == nullptr && elements <= kMaxUnqueuedElements && pool.has_callers()) {
    return body(0, tasks);
  }
  // A loop that runs alone still takes a place, which bounds the threads of all long work together.
  const bool alone = threads_ == 1 || tasks == 1 || (threads_ == 2 && SpareThread::IsWanted());
  const int64_t count = alone ? 1 : std::min<int64_t>(tasks, threads_);
  std::vector<Share> shares(count);
  for (int64_t i = 0, first = 0; i < count; first = shares[i++].end) {
    shares[i].next = first;
    shares[i].end = first + (tasks - first) / (count - i);
  }
  Loop loop{body, shares, running_loop};
  pool.Run(loop, alone);
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace tdreduce::cpu
