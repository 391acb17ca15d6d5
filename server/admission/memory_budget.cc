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

// What stands between a waiting call, the head of the line, and `bytes` of the main pool. That
// decides which of the calls behind it may go past.
class MemoryBudget::Line {
 public:
  Line(const MemoryBudget& budget, const Account& head, int64_t bytes, bool suppose_others_ended)
      : bytes_(bytes), room_(budget.options_.main_bytes - bytes), own_(head.held_.main) {
    std::vector<Passer> passers;
    for (const Account* other : budget.accounts_) {
      const int64_t held = other->held_.main;
      if (other == &head || held == 0 || (suppose_others_ended && !other->turn_)) continue;
      if (other->turn_) {
        waiting_ += held;
        continue;
      }
      const bool is_later = other->arrival_ > head.arrival_;
      if (is_later) later_ += held;
      if (!is_later || other->is_lasting()) {
        lasting_ += held;
      } else if (other->stage_ == Stage::kAdmitted) {
        passers.emplace_back(other->request_.work, held);
      }
    }
    blocking_work_ = BlockingWork(std::move(passers));
  }

  // Whether the head needs memory that this waiting call holds, which it frees only by running.
  bool NeedsMemoryOf(const Account& account) const {
    return account.held_.main > 0 && waiting_ > room_ && lasting_ <= room_;
  }

  bool MayPass(const Account& account) const {
    const Request& request = account.request_;
    // A lasting call could be there for good once the others have ended, so it must leave room.
    if (lasting_ > room_) {
      return !account.is_lasting() || waiting_ + later_ + account.likely_growth() <= room_;
    }
    // The head may get its share sooner once the calls that wait with memory have run.
    if (account.held_.main > 0 && lasting_ + waiting_ > room_) return true;
    // A call that went past may be passed only by those with at most half its work, so this ends.
    return request.work < kLastingWork && 2 * std::max(request.work, 1.0) <= blocking_work_;
  }

  // Whether the call would fit once those that went past have ended, lasting ones aside.
  bool WouldFit(const Account& account) const {
    return own_ + waiting_ + lasting_ + account.likely_growth() <= room_ + bytes_;
  }

 private:
  using Passer = std::pair<double, int64_t>;  // Its work and its bytes.

  // Counts the calls in the way from the longest on, until they hold more than the room.
  double BlockingWork(std::vector<Passer> passers) const {
    if (waiting_ > room_) return 0;
    int64_t held = waiting_ + lasting_;
    if (held > room_) return kUnknownWork;
    std::ranges::sort(passers, std::greater());
    for (const auto& [work, bytes] : passers) {
      held += bytes;
      if (held > room_) return work;
    }
    return 0;
  }

  int64_t bytes_;
  int64_t room_;         // For all others, once the head has its share.
  int64_t own_;          // What the head holds already.
  int64_t waiting_ = 0;  // What other waiting calls hold.
  int64_t later_ = 0;    // What running calls hold that came after the head.
  int64_t lasting_ = 0;  // What those hold that came before it, and the lasting ones.
  // The head must outwait a call with at least this much work. It is 0 if there is no such call.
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
  // The first call that must wait heads a line. Among those that may go past it, the first that is
  // kept out only by other such calls heads a second, so that it gets its turn too.
  std::optional<Line> first;
  std::optional<Line> second;
  for (const auto& [turn, account] : waiting_) {
    const bool may_pass =
        (!first || first->MayPass(*account)) && (!second || second->MayPass(*account));
    // A plan that grew out of turn until the pool was full would wait at the back with all of that.
    const bool is_likely_to_fit = !first || account->request_.later_bytes == 0 ||
                                  first->NeedsMemoryOf(*account) ||
                                  used.main + account->likely_growth() <= options_.main_bytes;
    if (const auto pool = PoolFor(*account, used, may_pass && is_likely_to_fit)) {
      return Grant{account, *pool};
    }
    if (second || !may_pass || account->is_unsized() || !MayEnterMain(*account, used)) continue;
    const Request& request = account->request_;
    if (!first) {
      first.emplace(*this, *account, request.bytes, suppose_others_ended);
    } else if (first->WouldFit(*account)) {
      second.emplace(*this, *account, request.bytes + request.later_bytes, suppose_others_ended);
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
