#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tdreduce/reduction.h"
#include "tests/fuzz/blocks.h"

namespace tdreduce::fuzz {

// Makes the parts of a request from a fuzzer's bytes. Most choices are valid, so that inputs get
// past the first checks, and any can be wrong in a way that the wire allows. Once the bytes run
// out, every choice is the plainest.
class Composer {
 public:
  // Larger tensors have no elements, as under `validate_only`.
  static constexpr int64_t kMaxStoredElements = 80'000;

  explicit Composer(std::string_view bytes) : rest_(bytes) {}

  // Whether every tensor so far has its elements.
  bool has_elements() const { return has_elements_; }

  // From 0 to count - 1, for a count of up to 256.
  int Below(int count);
  bool OneIn(int count) { return Below(count) == count - 1; }
  bool Rarely() { return OneIn(64); }

  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(static_cast<int>(choices.size()))];
  }

  // One of an enum's values, which run from 1 to `last`.
  template <class Enum>
  Enum UpTo(Enum last) {
    return static_cast<Enum>(1 + Below(static_cast<int>(last)));
  }

  // Integer lies within 1 of 0, of a limit or of a large power of two. Size and Dim are mostly
  // small and valid, and Real is a special value such as NaN or DBL_MAX.
  int64_t Integer();
  int64_t Size();
  int64_t Dim();
  double Real();
  std::string Key();
  KeyPath Path();
  Shape AnyShape(int max_rank);
  Axes AnyAxes();
  Axes OneAxis();
  Reduction AnyReduction();
  std::vector<Reduction> Reductions();

  Tensor AnyTensor(const Shape& shape);
  // Elements from 0 to `limit` - 1, for an index, a mask or weights.
  Tensor Counts(const Shape& shape, int64_t limit, DType dtype);
  Tensor Index(const Shape& shape, int64_t limit);
  // A tensor or nested dicts, whose shapes begin with `batch_size`.
  Value AnyValue(const Shape& batch_size, int depth = 3);
  // The keys, shapes and dtypes of `model`, with other elements.
  Value Like(const Value& model);
  // A mask or weights.
  Value CountsFor(const Value& input);
  Weighting WeightingFor(const Value& input);
  std::optional<Value> ResetFor(const Value& input, Op op);

 private:
  // With a `limit` of 0, elements of any value.
  Tensor Filled(Shape shape, DType dtype, int64_t limit);

  std::string_view rest_;
  Blocks blocks_;
  int64_t stored_elements_ = 0;
  bool has_elements_ = true;
};

}  // namespace tdreduce::fuzz
