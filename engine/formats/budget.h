#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/formats/bytes.h"
#include "engine/support/reserve.h"

namespace tdreduce::formats {

// What a caller lets the readers use. The functions may be empty. They are called while files are
// opened and while boxes are read, never from a destructor, and their errors come back unchanged.
struct Allowance {
  Reserve reserve = nullptr;
  // Gives back what only parsing needed. The caller gives back the rest once the call is over.
  std::function<void(int64_t bytes)> release = nullptr;
  // Called at least once for each file and between long reads, so that an error can end the call.
  std::function<absl::Status()> check_cancelled = nullptr;
  // For copies in $TMPDIR: of a long pipe, or of an array that is read against its order.
  int64_t max_temporary_bytes = INT64_MAX;
};

// Keeps the readers' account of an Allowance. One thread at a time may use it.
class Budget {
 public:
  // Memory that is counted until the loan is destroyed.
  class Loan {
   public:
    explicit Loan(Budget& budget) : budget_(budget) {}
    Loan(const Loan&) = delete;
    ~Loan() { Clear(); }

    absl::Status Add(int64_t bytes);
    void Clear();

   private:
    Budget& budget_;
    int64_t bytes_ = 0;
  };

  explicit Budget(Allowance allowance = {}) : allowance_(std::move(allowance)) {}

  // Counts memory that stays in use until the call is over.
  absl::Status Keep(int64_t bytes);
  // Gives back to the allowance what is reserved and no longer in use, as after loans have ended.
  void Trim();

  absl::Status CheckCancelled();
  // Notes and returns an error that is the call's fault and not a file's, such as any from the
  // allowance.
  absl::Status Refuse(absl::Status error);
  // Returns and forgets the first such error, or OK. Callers prefer it to the error that reached
  // them, which libzip or a reader may have put in other words.
  absl::Status TakeRefusal();

  // Counts against the limit on temporary copies.
  absl::Status KeepOnDisk(int64_t bytes);
  // A part of one temporary file, since there may be more copies than a process has descriptors.
  absl::StatusOr<std::shared_ptr<TemporaryCopy>> MakeTemporaryCopy(int64_t size);

 private:
  const Allowance allowance_;
  int64_t used_ = 0;
  int64_t reserved_ = 0;
  absl::Status refusal_;
  int64_t disk_bytes_ = 0;
  std::shared_ptr<TemporaryFile> copies_;
  int64_t copies_end_ = 0;
};

}  // namespace tdreduce::formats
