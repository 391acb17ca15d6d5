#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/stats/field.h"
#include "engine/support/host_device.h"
#include "tdreduce/reduction.h"

// States whose size is fixed at planning. Backends only gather them from samples: they are merged
// and finalized on the host, where a virtual call costs little beside the size of a state.
namespace tdreduce {

enum class WideFamily : uint8_t {
  kHistogram,
  kTopK,
  kCovariance,
  kQuantileSketch,
  kEnd,  // Not a family.
};

constexpr StateKind KindOf(WideFamily family) {
  // clang-format off
  switch (family) {
    case WideFamily::kHistogram: return StateKind::kHistogram;
    case WideFamily::kTopK: return StateKind::kTopK;
    case WideFamily::kCovariance: return StateKind::kCovariance;
    case WideFamily::kQuantileSketch: return StateKind::kQuantileSketch;
    case WideFamily::kEnd: break;
  }
  // clang-format on
  Unreachable();
}

struct WideTraits {
  WideFamily family = WideFamily::kHistogram;
  // A state has this many 8-byte words. If all are 0, it has seen nothing.
  int64_t words = 1;
  // A sample is a vector: the `variables` elements along the leaf's last dim, which is not reduced.
  // A cell is then a position along the other kept dims.
  bool is_multivariate = false;
  int64_t variables = 1;
  // With fewer samples, starting and merging a state would cost more than gathering them.
  int64_t worthwhile_samples = 1;
  int64_t work_per_sample = 1;  // In elements of a sum that take as long.
  bool skip_nan = false;        // The kernels must leave NaN out.
  bool positioned = false;      // The state holds positions of samples.
  bool runs_on_gpu = true;

  int64_t bytes() const { return words * int64_t{sizeof(uint64_t)}; }
  friend bool operator==(const WideTraits&, const WideTraits&) = default;
};

// One tensor of a state in a partial result: the words first, first + stride, and so on. Its shape
// follows the kept dims. Words that are in no field are read back as 0.
struct WideField {
  const char* name;
  DType dtype;  // Of 8 bytes.
  Shape shape;
  int64_t first = 0;
  int64_t stride = 1;
};

// Turns a sample's position in a piece into its position in the whole, and keeps their order.
using Relocation = absl::FunctionRef<int64_t(int64_t)>;

// One wide state to accumulate, with its options. It never changes, and threads share it.
class WideStatistic {
 public:
  virtual ~WideStatistic() = default;

  const WideTraits& traits() const { return traits_; }
  // For a message, such as "a histogram of 256 bins".
  virtual std::string Describe() const = 0;
  // Whether the same samples are known to give both the same state, so that results can share one.
  virtual bool SharesState(const WideStatistic& /*other*/) const { return false; }

  // Adds to `state` the later samples of `other`. That is a state of `origin`, which is this
  // statistic, or that of the same reduction for one of the leaves that it pools.
  virtual void Merge(std::byte* state, const std::byte* other, const WideStatistic& origin,
                     Relocation relocate) const = 0;

  // The dims of one cell's results.
  virtual Shape ResultShape(const Reduction& reduction) const = 0;
  // Writes them in row-major order.
  virtual void Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                        std::byte* results) const = 0;
  // Whether every result has an element behind it, and none needs a fill value.
  virtual bool IsComplete(const std::byte* /*state*/) const { return true; }

  virtual std::vector<WideField> Fields() const = 0;
  // Whether some input can give the state. Merge and Finalize must be safe for any that passes.
  virtual bool IsPlausible(const std::byte* state, const StateOrigin& origin) const = 0;

 protected:
  explicit WideStatistic(const WideTraits& traits) : traits_(traits) {}

 private:
  const WideTraits traits_;
};

}  // namespace tdreduce
