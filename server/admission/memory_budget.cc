#include "server/admission/memory_budget.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/admission/overload.h"

namespace tdreduce::server {

void MemoryBudget::Usage::Add(const Account& account, int sign) {
  main += sign * account.held_.main;
  reserve += sign * account.held_.reserve;
  slot += sign * account.held_.slot;
  if (account.stage_ != Stage::kAdmitted) main_unadmitted += sign * account.held_.main;
}

// What stands between a waiting call, the first in its line, and its share of the main pool. That
// decides which of the calls behind it may go past.
class MemoryBudget::Line {
 public:
  Line(const MemoryBudget& budget, const Account& first, bool suppose_others_ended)
      : bytes_(first.request_.bytes),
        room_(budget.options_.main_bytes - bytes_),
        free_(budget.options_.main_bytes - first.held_.main) {
    std::vector<Passer> passers;
    for (const Account* other : budget.accounts_) {
      const int64_t bytes = other->held_.main;
      if (other == &first || bytes == 0 || (suppose_others_ended && !other->turn_)) continue;
      free_ -= bytes;
      if (other->turn_) {
        waiting_ += bytes;
        continue;
      }
      const bool is_later = other->arrival_ > first.arrival_;
      if (is_later) later_ += bytes;
      if (!is_later || other->is_stream()) {
        lasting_ += bytes;
      } else if (other->stage_ == Stage::kAdmitted) {
        passers.emplace_back(other->request_.work, bytes);
      }
    }
    if (waiting_ <= room_) blocking_work_ = BlockingWork(std::move(passers));
  }

  int64_t bytes() const { return bytes_; }

  bool MayPass(const Account& account) const {
    const Request& request = account.request_;
    const bool holds = account.held_.main > 0;
    // The first needs memory that waiting calls hold, which they free only by running.
    if (holds && waiting_ > room_ && lasting_ <= room_) return true;
    // A plan that grew until the pool is full would then wait at the back, holding all of that.
    const int64_t more = request.bytes + request.later_bytes - account.held_.main;
    if (request.later_bytes > 0 && more > free_) return false;
    // A stream could be there for good once the others have ended, so it must leave room.
    if (lasting_ > room_) return !account.is_stream() || waiting_ + later_ + more <= room_;
    // The first may get its share sooner once the waiting calls have run.
    if (holds && lasting_ + waiting_ > room_) return true;
    // Calls that went past may be passed in turn, but by half their work each time, so this ends.
    return request.work < kUnknownWork && 2 * std::max(request.work, 1.0) <= blocking_work_;
  }

 private:
  using Passer = std::pair<double, int64_t>;  // Its work and its bytes.

  // Counts the calls in the way from the longest on, until they hold more than the room.
  double BlockingWork(std::vector<Passer> passers) const {
    std::ranges::sort(passers, std::greater());
    int64_t held = waiting_ + lasting_;
    if (held > room_) return kUnknownWork;
    for (const auto& [work, bytes] : passers) {
      held += bytes;
      if (held > room_) return work;
    }
    return 0;
  }

  int64_t bytes_;
  int64_t room_;  // For all others, once the first has its share.
  int64_t free_;
  int64_t waiting_ = 0;  // What other waiting calls hold.
  int64_t later_ = 0;    // What running calls hold that came after the first.
  int64_t lasting_ = 0;  // What those hold that came before it, and streams, whose end is unknown.
  // The first must outwait a call with at least this much work. It is 0 if there is no such call.
  double blocking_work_ = 0;
};

MemoryBudget::Load MemoryBudget::load() const {
  const std::lock_guard lock(mutex_);
  return {.waiting_calls = std::ssize(waiting_),
          .admitted_calls = admitted_calls_,
          .bytes = used_.total(),
          .admitted_bytes = admitted_bytes_};
}

int64_t MemoryBudget::TakeAdmittedPeak() {
  const std::lock_guard lock(mutex_);
  return std::exchange(peak_bytes_, admitted_bytes_);
}

// The limit on calls that are not admitted. Whichever of them grew last can always grow again.
bool MemoryBudget::MayEnterMain(const Account& account, const Usage& used) const {
  const int64_t half = options_.main_bytes / 2;
  if (account.is_unsized()) return used.main_unadmitted + options_.max_message_bytes <= half;
  return account.request_.stage == Stage::kAdmitted ||
         used.main_unadmitted - account.held_.main < half;
}

std::optional<MemoryBudget::Pool> MemoryBudget::PoolFor(const Account& account, const Usage& used,
                                                        bool its_turn) const {
  const bool may_enter = its_turn && MayEnterMain(account, used);
  if (account.is_unsized()) {
    if (used.slot == 0) return Pool::kSlot;
    const bool fits = used.main + options_.max_message_bytes <= options_.main_bytes;
    return may_enter && fits ? std::optional(Pool::kMain) : std::nullopt;
  }
  const int64_t bytes = account.request_.bytes;
  const Usage& held = account.held_;
  if (bytes <= held.main || (may_enter && used.main - held.main + bytes <= options_.main_bytes)) {
    return Pool::kMain;
  }
  if (account.request_.use != Use::kShortCall) return std::nullopt;
  // Each leaves half its size free, so calls of one size cannot shut out smaller ones.
  const bool fits = used.reserve - held.reserve + bytes + bytes / 2 <= options_.reserve_bytes;
  return bytes <= held.reserve || fits ? std::optional(Pool::kReserve) : std::nullopt;
}

std::optional<MemoryBudget::Grant> MemoryBudget::NextGrant(bool suppose_others_ended) const {
  Usage used = used_;
  if (suppose_others_ended) {
    used = {};
    for (const auto& [turn, account] : waiting_) used.Add(*account);
  }
  std::vector<Line> lines;
  for (const auto& [turn, account] : waiting_) {
    const bool its_turn =
        std::ranges::all_of(lines, [&](const Line& line) { return line.MayPass(*account); });
    if (const auto pool = PoolFor(*account, used, its_turn)) return Grant{account, *pool};
    // Among those that may go past, the first that does not fit heads a line of its own. Only a
    // much smaller one does, which keeps the lines few.
    const bool is_smaller =
        lines.empty() || 4 * account->request_.bytes <= 3 * lines.back().bytes();
    if (its_turn && is_smaller && !account->is_unsized() && MayEnterMain(*account, used)) {
      lines.emplace_back(*this, *account, suppose_others_ended);
    }
  }
  return std::nullopt;
}

// The new call that holds most, unless those that have started would be stuck even without any new
// ones. Then it is the one that has most outgrown the share that it was admitted with.
MemoryBudget::Account* MemoryBudget::DeadlockVictim() const {
  Usage started;
  Account* largest_new = nullptr;
  Account* most_grown = nullptr;
  const auto growth = [](const Account* a) { return a->request_.bytes - a->admitted_with_; };
  for (const auto& [turn, account] : waiting_) {
    if (account->stage_ != Stage::kNew) {
      started.Add(*account);
      if (most_grown == nullptr || growth(account) >= growth(most_grown)) most_grown = account;
    } else if (largest_new == nullptr || account->held_.total() >= largest_new->held_.total()) {
      largest_new = account;
    }
  }
  const bool one_could_go = std::ranges::any_of(waiting_, [&](const auto& entry) {
    return entry.second->stage_ != Stage::kNew && PoolFor(*entry.second, started, true);
  });
  return most_grown == nullptr || (one_could_go && largest_new != nullptr) ? largest_new
                                                                           : most_grown;
}

void MemoryBudget::Settle() {
  while (!waiting_.empty()) {
    if (const auto grant = NextGrant(/*suppose_others_ended=*/false)) {
      Give(*grant->account, grant->pool);
    } else if (NextGrant(/*suppose_others_ended=*/true)) {
      return;
    } else {
      Decide(*DeadlockVictim(),
             Overloaded(kMemoryBusy, "other calls hold the memory that this one needs"));
    }
  }
}

template <class Change>
void MemoryBudget::Update(Account& account, Change change) {
  const auto count = [&](int sign) {
    used_.Add(account, sign);
    if (account.stage_ != Stage::kAdmitted) return;
    admitted_calls_ += sign;
    admitted_bytes_ += sign * account.held_.total();
  };
  count(-1);
  change();
  count(+1);
  peak_bytes_ = std::max(peak_bytes_, admitted_bytes_);
}

void MemoryBudget::Give(Account& account, Pool pool) {
  Update(account, [&] {
    Usage& held = account.held_;
    if (!account.is_unsized()) held = {};
    int64_t& bytes = pool == Pool::kMain   ? held.main
                     : pool == Pool::kSlot ? held.slot
                                           : held.reserve;
    bytes += account.is_unsized() ? options_.max_message_bytes : account.request_.bytes;
    if (account.request_.stage == Stage::kAdmitted && account.stage_ != Stage::kAdmitted) {
      account.admitted_with_ = bytes;
    }
    account.stage_ = std::max(account.stage_, account.request_.stage);
  });
  Decide(account, absl::OkStatus());
}

void MemoryBudget::Decide(Account& account, absl::Status decision) {
  if (account.turn_) waiting_.erase(*account.turn_);
  account.turn_.reset();
  account.decision_ = std::move(decision);
  if (!account.is_asking_) account.wake_();
}

MemoryBudget::Account::Account(MemoryBudget& budget, std::function<void()> wake)
    : budget_(budget), wake_(std::move(wake)) {
  const std::lock_guard lock(budget_.mutex_);
  place_ = budget_.accounts_.insert(budget_.accounts_.end(), this);
  arrival_ = budget_.arrivals_++;
}

MemoryBudget::Account::~Account() {
  const std::lock_guard lock(budget_.mutex_);
  if (turn_) budget_.waiting_.erase(*turn_);
  budget_.accounts_.erase(place_);
  budget_.Update(*this, [&] {
    held_ = {};
    stage_ = Stage::kNew;
  });
  budget_.Settle();
}

std::optional<absl::Status> MemoryBudget::Account::Ask(const Request& request) {
  const std::lock_guard lock(budget_.mutex_);
  request_ = request;
  request_.stage = std::max(request.stage, stage_);
  is_asking_ = true;
  // What needs no turn is granted before the call joins the line.
  if (const auto pool = budget_.PoolFor(*this, budget_.used_, budget_.waiting_.empty())) {
    budget_.Give(*this, *pool);
  } else {
    DropTo(request.kept_bytes);
    const int rank = request.use == Use::kUnsizedStream ? 2 : stage_ == Stage::kAdmitted ? 0 : 1;
    turn_ = Turn{rank, arrival_};
    budget_.waiting_.emplace(*turn_, this);
  }
  budget_.Settle();
  const int64_t max_waiting = budget_.options_.max_waiting;
  if (turn_ && stage_ == Stage::kNew && std::ssize(budget_.waiting_) > max_waiting) {
    budget_.Decide(*this, Overloaded(kQueueFull, absl::StrCat(max_waiting, " calls are waiting")));
    budget_.Settle();
  }
  is_asking_ = false;
  return turn_ ? std::nullopt : std::optional(decision_);
}

std::optional<absl::Status> MemoryBudget::Account::decision() const {
  const std::lock_guard lock(budget_.mutex_);
  return turn_ ? std::nullopt : std::optional(decision_);
}

void MemoryBudget::Account::Withdraw() {
  const std::lock_guard lock(budget_.mutex_);
  if (!turn_) return;
  budget_.waiting_.erase(*turn_);
  turn_.reset();
  decision_ = absl::CancelledError("the request for memory was withdrawn");
  budget_.Settle();
}

void MemoryBudget::Account::ShrinkTo(int64_t bytes) {
  const std::lock_guard lock(budget_.mutex_);
  DropTo(bytes);
  budget_.Settle();
}

int64_t MemoryBudget::Account::bytes() const {
  const std::lock_guard lock(budget_.mutex_);
  return held_.total();
}

void MemoryBudget::Account::DropTo(int64_t bytes) {
  budget_.Update(*this, [&] {
    for (int64_t* part : {&held_.slot, &held_.main, &held_.reserve}) {
      *part -= std::clamp<int64_t>(held_.total() - bytes, 0, *part);
    }
  });
}

}  // namespace tdreduce::server
