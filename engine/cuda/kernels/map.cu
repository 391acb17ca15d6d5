// Interprets formulas. All threads follow the same straight-line code, so a warp never diverges on
// an opcode, and each has registers of its own in shared memory, so none waits at a barrier.
#include "engine/cuda/kernels/map.h"

#include <cstdint>
#include <type_traits>

#include "engine/cuda/kernels/block.cuh"
#include "engine/tensor/element.h"

namespace tdreduce::gpu {
namespace {

// One 64-bit value for each of a thread's elements.
template <int kDepth>
struct Values {
  uint64_t at[kDepth];
};

template <int kDepth, class Function>
__device__ __forceinline__ Values<kDepth> Each(Function&& function) {
  Values<kDepth> values;
#pragma unroll
  for (int k = 0; k < kDepth; ++k) values.at[k] = function(k);
  return values;
}

[[gnu::noinline]] __device__ uint64_t WideQuotient(uint64_t a, uint64_t b) { return a / b; }

// OffsetOf for several indices. A contiguous or scalar walk divides nothing. In any other, they
// share the reciprocal of each size, and the division has 32 bits unless the numbers need more.
template <int kDepth>
__device__ __forceinline__ Values<kDepth> Locate(const Indexer& runs, Values<kDepth> index) {
  Values<kDepth> offsets = {};
#pragma unroll 1
  for (int i = 0; i < runs.inner_count; ++i) {
    const auto size = static_cast<uint64_t>(runs.inner[i].size);
    const auto stride = static_cast<uint64_t>(runs.inner[i].stride);
    uint64_t bits = size;
#pragma unroll
    for (int k = 0; k < kDepth; ++k) bits |= index.at[k];
    const auto narrow = [&](int k) {
      return static_cast<uint32_t>(index.at[k]) / static_cast<uint32_t>(size);
    };
    const auto wide = [&](int k) { return WideQuotient(index.at[k], size); };
    const auto outer = bits <= UINT32_MAX ? Each<kDepth>(narrow) : Each<kDepth>(wide);
    offsets = Each<kDepth>(
        [&](int k) { return offsets.at[k] + (index.at[k] - outer.at[k] * size) * stride; });
    index = outer;
  }
  const auto stride = static_cast<uint64_t>(runs.outer_stride);
  return Each<kDepth>([&](int k) { return offsets.at[k] + index.at[k] * stride; });
}

template <int kDepth>
__device__ __forceinline__ Values<kDepth> Load(DType dtype, const std::byte* input,
                                               const Values<kDepth>& offsets) {
  return VisitDType(dtype, [&]<class T>(T) {
    return Each<kDepth>([&](int k) {
      const auto x = Widen(reinterpret_cast<const T*>(input)[offsets.at[k]]);
      using Wide = std::conditional_t<std::is_floating_point_v<decltype(x)>, double, int64_t>;
      return BitCastTo<uint64_t>(static_cast<Wide>(x));
    });
  });
}

// For instructions that cost much more than their decoding. Out of line, they are compiled once and
// not for each element of a thread.
[[gnu::noinline]] __device__ uint64_t ComputeOutOfLine(const Instruction& instruction, uint64_t a,
                                                       uint64_t b) {
  return Compute(instruction, a, b, 0);
}

// One thread's registers. Those of neighbouring threads are on neighbouring banks.
template <int kDepth>
class Interpreter {
 public:
  __device__ explicit Interpreter(int threads)
      : file_(reinterpret_cast<uint64_t*>(shared_memory) + ThreadIndex()), threads_(threads) {}

  // Runs one instruction. Returns the result as well as leaving it in its register.
  __device__ __forceinline__ Values<kDepth> Run(const Operation& operation,
                                                const Values<kDepth>& elements) {
    const Values<kDepth> result = ResultOf(operation, elements);
    const int to = operation.instruction.to;
#pragma unroll
    for (int k = 0; k < kDepth; ++k) Register(to, k) = result.at[k];
    return result;
  }

 private:
  __device__ uint64_t& Register(int number, int k) const {
    return file_[(number * kDepth + k) * threads_];
  }

  __device__ __forceinline__ Values<kDepth> Read(int number) const {
    return Each<kDepth>([&](int k) { return Register(number, k); });
  }

  // With the opcode a constant, nothing is left of Compute but its arithmetic.
  template <Opcode kOpcode>
  __device__ __forceinline__ Values<kDepth> Apply(const Instruction& instruction) const {
    return Each<kDepth>([&](int k) {
      return Compute({.opcode = kOpcode}, Register(instruction.a, k),
                     OperandsOf(kOpcode) > 1 ? Register(instruction.b, k) : 0,
                     OperandsOf(kOpcode) > 2 ? Register(instruction.c, k) : 0);
    });
  }

  __device__ __forceinline__ Values<kDepth> ResultOf(const Operation& operation,
                                                     const Values<kDepth>& elements) const {
    const Instruction& instruction = operation.instruction;
    const Opcode opcode = instruction.opcode;
    // clang-format off
    switch (opcode) {
      case Opcode::kConstant: return Each<kDepth>([&](int) { return instruction.immediate; });
      case Opcode::kPosition:
      case Opcode::kLoad:
      case Opcode::kGather: {
        const Values<kDepth> offsets =
            opcode == Opcode::kGather ? Read(instruction.a) : Locate(operation.walk, elements);
        if (opcode == Opcode::kPosition) return offsets;
        return Load(instruction.dtype, operation.input, offsets);
      }
      case Opcode::kNeg: return Apply<Opcode::kNeg>(instruction);
      case Opcode::kAbs: return Apply<Opcode::kAbs>(instruction);
      case Opcode::kAdd: return Apply<Opcode::kAdd>(instruction);
      case Opcode::kSub: return Apply<Opcode::kSub>(instruction);
      case Opcode::kMul: return Apply<Opcode::kMul>(instruction);
      case Opcode::kDiv: return Apply<Opcode::kDiv>(instruction);
      case Opcode::kChain: return Apply<Opcode::kChain>(instruction);
      case Opcode::kMinimum: return Apply<Opcode::kMinimum>(instruction);
      case Opcode::kMaximum: return Apply<Opcode::kMaximum>(instruction);
      case Opcode::kEqual: return Apply<Opcode::kEqual>(instruction);
      case Opcode::kLess: return Apply<Opcode::kLess>(instruction);
      case Opcode::kLessEqual: return Apply<Opcode::kLessEqual>(instruction);
      case Opcode::kIntegerAdd: return Apply<Opcode::kIntegerAdd>(instruction);
      case Opcode::kIntegerSub: return Apply<Opcode::kIntegerSub>(instruction);
      case Opcode::kIntegerMul: return Apply<Opcode::kIntegerMul>(instruction);
      case Opcode::kIntegerEqual: return Apply<Opcode::kIntegerEqual>(instruction);
      case Opcode::kIntegerLess: return Apply<Opcode::kIntegerLess>(instruction);
      case Opcode::kSelect: return Apply<Opcode::kSelect>(instruction);
      default: break;
    }
    // clang-format on
    const int second = OperandsOf(opcode) > 1 ? instruction.b : instruction.a;
    return Each<kDepth>([&](int k) {
      return ComputeOutOfLine(instruction, Register(instruction.a, k), Register(second, k));
    });
  }

  uint64_t* const file_;
  const int threads_;
};

// Neighbouring threads take neighbouring elements.
template <int kDepth>
__device__ __forceinline__ void MapBlock(const MapTask& task, int threads) {
  const int64_t begin = int64_t{BlockIndex() - task.first_block} * kMapBlockElements;
  const int64_t left = task.count - begin;
  const int count = left < kMapBlockElements ? static_cast<int>(left) : kMapBlockElements;
  const Operation* const last = task.operations + task.operation_count - 1;
  Interpreter<kDepth> interpreter(threads);
#pragma unroll 1
  for (int own = ThreadIndex(); own < count; own += kDepth * threads) {
    // Past the end a thread repeats the last element, so that every load is in range.
    const Values<kDepth> places =
        Locate(task.places,
               Each<kDepth>([&](int k) { return begin + Smaller(own + k * threads, count - 1); }));
    const auto elements = Each<kDepth>([&](int k) { return task.first + places.at[k]; });
    Values<kDepth> result = {};
#pragma unroll 1
    for (const Operation* operation = task.operations; operation <= last; ++operation) {
      result = interpreter.Run(*operation, elements);
    }
    const bool real = last->instruction.real;
    VisitDType(task.dtype, [&]<class T>(T) {
      T* const output = reinterpret_cast<T*>(task.output) + begin + own;
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        if (own + k * threads >= count) break;
        const uint64_t bits = result.at[k];
        output[k * threads] =
            real ? Narrow<T>(BitCastTo<double>(bits)) : Narrow<T>(static_cast<int64_t>(bits));
      }
    });
  }
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    MapKernel(TaskTable<MapTask> table) {
  const MapTask& task = TaskOfBlock(table);
  if (task.shallow_threads == 0) {
    MapBlock<kMapDepth>(task, kBlockThreads);
  } else if (ThreadIndex() < task.shallow_threads) {
    MapBlock<1>(task, task.shallow_threads);
  }
}

}  // namespace

cudaError_t LaunchMap(const TaskTable<MapTask>& table, cudaStream_t stream) {
  return Launch(MapKernel, table, stream);
}

}  // namespace tdreduce::gpu
