#include "tests/conformance/support/arrays.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "engine/plan/plan.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"

namespace tdreduce::testing {
namespace {

struct AlignedDelete {
  void operator()(std::byte* block) const { operator delete (block, std::align_val_t{64}); }
};

// A block of exactly that size, so that sanitizers see an overrun. Its bytes are 0xFF, a NaN in
// every float of 16 bits or more, so that a result shows if it is made of unwritten memory.
std::unique_ptr<std::byte, AlignedDelete> PoisonedBlock(int64_t bytes) {
  auto* block = static_cast<std::byte*>(operator new (bytes, std::align_val_t{64}));
  std::memset(block, 0xFF, bytes);
  return std::unique_ptr<std::byte, AlignedDelete>(block);
}

}  // namespace

Array::Array(DType dtype, Shape shape, const std::function<Exact(int64_t)>& value_at)
    : tensor_{dtype, std::move(shape)} {
  bytes_ = std::make_shared<std::vector<std::byte>>(tensor_.bytes());
  tensor_.data = bytes_->data();
  VisitDType(dtype, [&]<class T>(T) {
    auto* elements = reinterpret_cast<T*>(bytes_->data());
    for (int64_t i = 0, count = size(); i < count; ++i) {
      if constexpr (std::is_integral_v<T>) {
        elements[i] = static_cast<T>(value_at(i));
      } else {
        elements[i] = Narrow<T>(static_cast<double>(value_at(i)));
      }
    }
  });
}

Array::Array(DType dtype, Shape shape, const std::vector<Exact>& values)
    : Array(dtype, std::move(shape), [&](int64_t i) { return values.at(i); }) {}

Array::Array(const Tensor& tensor) : tensor_(tensor) {
  const auto* begin = static_cast<const std::byte*>(tensor.data);
  bytes_ = std::make_shared<std::vector<std::byte>>(begin, begin + tensor.bytes());
  tensor_.data = bytes_->data();
}

Exact Array::operator[](int64_t i) const { return LoadElement<Exact>(dtype(), tensor_.data, i); }

std::vector<Exact> Array::values() const {
  std::vector<Exact> values(size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = (*this)[i];
  return values;
}

std::string Array::Describe() const { return DTypeName(dtype()) + FormatShape(shape()); }

Array RandomArray(DType dtype, Shape shape, uint64_t seed) {
  std::mt19937_64 random(seed);
  const int bits = 8 * static_cast<int>(SizeOf(dtype));
  return {dtype, std::move(shape), [&](int64_t) -> Exact {
            const uint64_t word = random();
            if (dtype == DType::kBool) return word % 8 != 0;
            // This dtype has only powers of two: no 0 and no sign.
            if (dtype == DType::kFloat8E8M0FNU) return std::ldexp(0.25L, word % 5);
            if (word % 61 == 0) return 0;
            if (word % 13 == 0) return 2;
            if (IsUnsignedInteger(dtype)) return word >> (64 - bits);
            if (IsSignedInteger(dtype)) return static_cast<int64_t>(word) >> (64 - bits);
            const Exact magnitude = 0.5L + 0x1p-64L * word;
            return word % 5 == 0 ? -magnitude : magnitude;
          }};
}

Array Sprinkled(const Array& array, const std::vector<Exact>& specials, int one_in, uint64_t seed) {
  std::mt19937_64 random(seed);
  return {array.dtype(), array.shape(), [&](int64_t i) {
            return random() % one_in == 0 ? specials[random() % specials.size()] : array[i];
          }};
}

Exact BroadcastAt(const Array& array, const Shape& shape, int64_t i) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= array.shape().size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    const int64_t own_size = array.shape()[array.shape().size() - back];
    offset += i % size % own_size * stride;
    i /= size;
    stride *= own_size;
  }
  return array[offset];
}

std::vector<std::vector<std::byte>> BytesOfEach(const std::vector<Array>& arrays) {
  std::vector<std::vector<std::byte>> bytes;
  bytes.reserve(arrays.size());
  for (const Array& array : arrays) bytes.push_back(array.bytes());
  return bytes;
}

Value DictOf(std::span<const Array> leaves, Shape batch_size) {
  TensorDict dict{std::move(batch_size)};
  for (const Array& leaf : leaves) {
    dict.entries.push_back({std::to_string(dict.entries.size()), leaf.tensor()});
  }
  return dict;
}

absl::StatusOr<std::vector<Array>> RunProgram(Backend& backend, const Program& program) {
  TDREDUCE_ASSIGN_OR_RETURN(const auto executable, backend.Prepare(program));
  const auto workspace = PoisonedBlock(executable->workspace().host_bytes);
  const auto block = PoisonedBlock(program.output_block_bytes);
  TDREDUCE_RETURN_IF_ERROR(executable->Run(workspace.get(), block.get(), Cancellation()).status());
  std::vector<Array> outputs;
  outputs.reserve(program.outputs.size());
  for (const OutputBuffer& output : program.outputs) {
    outputs.emplace_back(Tensor{output.dtype, {output.elements}, block.get() + output.offset});
  }
  return outputs;
}

absl::StatusOr<std::vector<Array>> RunUnverified(Backend& backend, const Plan& plan) {
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<Array> leaves, RunProgram(backend, plan.program));
  leaves.erase(leaves.end() - std::ssize(plan.deferred_checks), leaves.end());
  return leaves;
}

absl::StatusOr<std::vector<Array>> RunPlan(Backend& backend, const Plan& plan) {
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<Array> leaves, RunProgram(backend, plan.program));
  std::vector<std::byte> block(plan.program.output_block_bytes);
  for (size_t i = 0; i < leaves.size(); ++i) {
    std::ranges::copy(leaves[i].bytes(), block.begin() + plan.program.outputs[i].offset);
  }
  TDREDUCE_RETURN_IF_ERROR(plan.Verify(block.data()));
  leaves.erase(leaves.end() - std::ssize(plan.deferred_checks), leaves.end());
  return leaves;
}

absl::StatusOr<std::vector<Array>> Reduce(Backend& backend, const Value& input,
                                          std::vector<Reduction> reductions) {
  for (size_t i = 0; i < reductions.size(); ++i) reductions[i].name = std::to_string(i);
  TDREDUCE_ASSIGN_OR_RETURN(const Plan plan, PlanReduce(input, reductions));
  return RunUnverified(backend, plan);
}

}  // namespace tdreduce::testing
