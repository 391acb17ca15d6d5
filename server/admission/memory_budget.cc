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

// What stands between the first call in line and its share of the main pool. Its blockers are the
// running calls that hold too much for it to start, taken from the one that may last longest.
class MemoryBudget::Line {
 public:
  Line(const MemoryBudget& budget, const Account& first, bool suppose_others_ended)
      : room_(budget.options_.main_bytes - first.request_.bytes),
        max_planning_bytes_(budget.options_.main_bytes / 32) {
    std::vector<std::pair<double, int64_t>> running;  // The work and the bytes of each.
    for (const Account* other : budget.accounts_) {
      const int64_t bytes = other->held_.main;
      if (other == &first || bytes == 0) continue;
      if (other->turn_) {
        waiting_ += bytes;
      } else if (!suppose_others_ended) {
        const bool is_earlier = other->arrival_ < first.arrival_;
        (is_earlier ? earlier_ : later_) += bytes;
        const bool is_known = other->stage_ == Stage::kAdmitted || other->is_stream();
        running.emplace_back(is_earlier ? kUnknownWork
                             : is_known ? other->request_.work
                                        : 0,
                             bytes);
      }
    }
    std::ranges::sort(running, std::greater());
    int64_t held = 0;
    for (const auto& [work, bytes] : running) {
      held += bytes;
      if (held <= room_) continue;
      blocking_work_ = work;
      break;
    }
  }

  bool MayPass(const Account& account) const {
    // The first needs memory that waiting calls hold, which they free only by running.
    if (earlier_ <= room_ && earlier_ + waiting_ > room_ && account.held_.main > 0) return true;
    // A call may pass while the first waits anyway for ones that will outlast it. Those that pass
    // can become blockers in turn, but with half the work each time, so the first gets its turn.
    const Request& request = account.request_;
    if (2 * std::max(request.work, 1.0) > blocking_work_) return false;
    // A large plan is built in turn, or its call could come to wait at the back holding all of it.
    if (request.stage != Stage::kAdmitted && account.held_.main > max_planning_bytes_) return false;
    // A stream could be there for good once the blockers have ended, so it must leave room.
    return !account.is_stream() || waiting_ + later_ - account.held_.main + request.bytes <= room_;
  }

 private:
  int64_t room_;  // For all others, once the first has its share.
  int64_t max_planning_bytes_;
  // What others hold: running calls that came before and after the first, and waiting calls.
  int64_t earlier_ = 0;
  int64_t later_ = 0;
  int64_t waiting_ = 0;
  double blocking_work_ = 0;  // The least of any blocker, and 0 without one.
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
  std::optional<Line> line;
  for (const auto& [turn, account] : waiting_) {
    if (const auto pool = PoolFor(*account, used, !line || line->MayPass(*account))) {
      return Grant{account, *pool};
    }
    if (!line && !account->is_unsized() && MayEnterMain(*account, used)) {
      line.emplace(*this, *account, suppose_others_ended);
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
