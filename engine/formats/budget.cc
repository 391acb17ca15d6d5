#include "engine/formats/budget.h"

#include <utility>

#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::formats {

absl::Status Budget::Loan::Add(int64_t bytes) {
  TDREDUCE_RETURN_IF_ERROR(budget_.Keep(bytes));
  bytes_ += bytes;
  return absl::OkStatus();
}

void Budget::Loan::Clear() { budget_.used_ -= std::exchange(bytes_, 0); }

absl::Status Budget::Keep(int64_t bytes) {
  // Memory is reserved in steps, since the allowance may take a lock for each.
  constexpr int64_t kStepBytes = 256 << 10;
  if (const int64_t lacking = used_ + bytes - reserved_; lacking > 0 && allowance_.reserve) {
    const int64_t more = RoundUp(lacking, kStepBytes);
    TDREDUCE_RETURN_IF_ERROR(Refuse(allowance_.reserve(more)));
    reserved_ += more;
  }
  used_ += bytes;
  return absl::OkStatus();
}

void Budget::Trim() {
  if (!allowance_.release || reserved_ <= used_) return;
  allowance_.release(std::exchange(reserved_, used_) - used_);
}

absl::Status Budget::CheckCancelled() {
  return allowance_.check_cancelled ? Refuse(allowance_.check_cancelled()) : absl::OkStatus();
}

absl::Status Budget::Refuse(absl::Status error) {
  refusal_.Update(error);
  return error;
}

absl::Status Budget::TakeRefusal() { return std::exchange(refusal_, absl::OkStatus()); }

absl::Status Budget::KeepOnDisk(int64_t bytes) {
  if (bytes > allowance_.max_temporary_bytes - disk_bytes_) {
    return Refuse(TooLarge("the files need temporary copies of over ",
                           allowance_.max_temporary_bytes,
                           " bytes, since they are compressed or read against their order"));
  }
  disk_bytes_ += bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<TemporaryCopy>> Budget::MakeTemporaryCopy(int64_t size) {
  TDREDUCE_RETURN_IF_ERROR(KeepOnDisk(size));
  if (copies_ == nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(copies_, TemporaryFile::Make());
  }
  copies_end_ += size;
  return std::make_shared<TemporaryCopy>(copies_, copies_end_ - size, size);
}

}  // namespace tdreduce::formats
