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
  // Comes at least once for each file and for each few MiB, such as to check a Cancellation.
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

  // For memory that stays in use.
  absl::Status Keep(int64_t bytes);
  // Releases what loans have left unused.
  void Trim();

  absl::Status CheckCancelled();
  // Notes and returns an error that is the call's and not a file's, as those of the allowance are.
  absl::Status Refuse(absl::Status error);
  // The first such error since the last time. libzip or a reader may have put it in other words.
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
