#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend.h"
#include "engine/plan/plan.h"
#include "tdreduce/reduction.h"

// Test data, and a way to run it through a backend.
namespace tdreduce::testing {

// Holds every value of every dtype exactly, with range to spare.
using Exact = long double;

// A tensor that owns its elements, in an allocation of exactly their size.
class Array {
 public:
  // `value_at(i)` is rounded to the dtype.
  Array(DType dtype, Shape shape, const std::function<Exact(int64_t)>& value_at);
  Array(DType dtype, Shape shape, const std::vector<Exact>& values);
  // A copy of the tensor's elements.
  explicit Array(const Tensor& tensor);

  const Tensor& tensor() const { return tensor_; }
  DType dtype() const { return tensor_.dtype; }
  const Shape& shape() const { return tensor_.shape; }
  int64_t size() const { return tensor_.elements(); }
  Exact operator[](int64_t i) const;
  std::vector<Exact> values() const;
  std::vector<std::byte> bytes() const { return *bytes_; }
  std::string Describe() const;

 private:
  std::shared_ptr<std::vector<std::byte>> bytes_;
  Tensor tensor_;
};

// Seeded values with ties and zeros. Floats lie around 1, so that products stay in range; integers
// span their dtype.
Array RandomArray(DType dtype, Shape shape, uint64_t seed);

// Takes turns among the floats of 16 bits or more and the widest integer.
inline DType UsualDType(uint64_t turn) {
  using enum DType;
  return std::array{kFloat64, kFloat32, kBFloat16, kFloat16, kUInt64}[turn % 5];
}

// A copy with about one element in `one_in` replaced by one of `specials`.
Array Sprinkled(const Array& array, const std::vector<Exact>& specials, int one_in, uint64_t seed);

// Element `i` of the array once it is broadcast to `shape`, by NumPy's rule.
Exact BroadcastAt(const Array& array, const Shape& shape, int64_t i);

// The bytes of each array, to compare results bit for bit.
std::vector<std::vector<std::byte>> BytesOfEach(const std::vector<Array>& arrays);

// A dict of the arrays, with keys "0", "1" and so on.
Value DictOf(std::span<const Array> leaves, Shape batch_size = {});

// Runs a program with poisoned workspace and outputs, and returns the outputs, flat.
absl::StatusOr<std::vector<Array>> RunProgram(Backend& backend, const Program& program);

// The leaves of the plan's results, as the backend writes them, without the deferred checks of
// Plan::Verify. An integer result with no element behind it, which Verify refuses, is 0 here.
absl::StatusOr<std::vector<Array>> RunUnverified(Backend& backend, const Plan& plan);
// The same, or the error of Plan::Verify.
absl::StatusOr<std::vector<Array>> RunPlan(Backend& backend, const Plan& plan);

// Plans and runs the reductions, unverified. Returns the leaves of all results, in order.
absl::StatusOr<std::vector<Array>> Reduce(Backend& backend, const Value& input,
                                          std::vector<Reduction> reductions);

}  // namespace tdreduce::testing
