// Covariances. All parts of a cell's samples deviate from the same means, so their products add up.
#include <cstdint>

#include "engine/cuda/kernels/covariance.h"
#include "engine/cuda/kernels/wide.cuh"
#include "engine/stats/wide/covariance_state.h"

namespace tdreduce::gpu {
namespace {

using CovarianceWords = CovarianceState<std::byte>;

// Of a block's square of products, a thread has every 16th row and every 8th column.
constexpr int kThreadsAcross = 8;
constexpr int kThreadsDown = kBlockThreads / kThreadsAcross;
constexpr int kThreadRows = kProductSide / kThreadsDown;
constexpr int kThreadColumns = kProductSide / kThreadsAcross;
static_assert(kBlockThreads == 2 * kProductSide, "a thread loads one column of one panel");

__device__ CovarianceWords StateOfCell(const CovarianceTask& task, int64_t cell) {
  return {task.work.states + cell * task.work.words * int64_t{sizeof(double)}, task.variables};
}

__device__ int64_t ThreadOfTask(const CovarianceTask& task) {
  return int64_t{BlockIndex() - task.first_block} * kBlockThreads + ThreadIndex();
}

__device__ double SampleWeight(const CovarianceTask& task, int64_t cell, int64_t sample,
                               int exponent) {
  return task.weights == nullptr ? 1
                                 : Scaled(task.weights[cell * task.samples + sample], -exponent);
}

// One variable of a sample, with every digit of a 64-bit integer.
__device__ Compensated LoadVariable(const CovarianceTask& task, int64_t cell, int variable,
                                    int64_t sample) {
  const WideWork::Source& source = SourceOfSample(task.work, sample);
  const Elements& elements = source.elements;
  const int64_t offset = OffsetOf(source.kept, cell * task.variables + variable) +
                         OffsetOf(source.reduced, sample - source.first_sample);
  Compensated x{LoadElement<double>(elements.dtype, elements.data, offset)};
  if (elements.dtype == DType::kInt64) {
    x.low = Residual(reinterpret_cast<const int64_t*>(elements.data)[offset]);
  } else if (elements.dtype == DType::kUInt64) {
    x.low = Residual(reinterpret_cast<const uint64_t*>(elements.data)[offset]);
  }
  return x;
}

// Gives each sample the least weight of its variables, so that it is left out if any of them is.
__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    SampleWeightsKernel(TaskTable<CovarianceTask> table) {
  const CovarianceTask& task = TaskOfBlock(table);
  const int64_t own = ThreadOfTask(task);
  if (own >= task.work.cells * task.samples) return;
  const int64_t first_column = own / task.samples * task.variables;
  double least = kInfinity;
  for (int i = 0; i < task.variables && least > 0; ++i) {
    least = std::fmin(least,
                      LoadSample<double>(task.work, first_column + i, own % task.samples).weight);
  }
  task.weights[own] = least;
}

struct HeaviestSample {
  int64_t sample = 0;
  double weight = 0;
};

// Finds the sample that is the first pass's Center. The whole block must call this.
__device__ HeaviestSample FindHeaviest(const CovarianceTask& task, int64_t cell) {
  if (task.weights == nullptr) return {0, task.samples > 0 ? 1.0 : 0.0};
  HeaviestSample best;
  for (int64_t sample = ThreadIndex(); sample < task.samples; sample += kBlockThreads) {
    const double weight = SampleWeight(task, cell, sample, 0);
    if (weight > best.weight) best = {sample, weight};
  }
  auto* const each = reinterpret_cast<HeaviestSample*>(shared_memory);
  each[ThreadIndex()] = best;
  __syncthreads();
  best = each[0];
  for (int i = 1; i < kBlockThreads; ++i) best = each[i].weight > best.weight ? each[i] : best;
  __syncthreads();
  return best;
}

struct DeviationSums {
  double count = 0;
  double sum = 0;
  double largest = 0;
};
static_assert(sizeof(DeviationSums) * kBlockThreads == kMeansSharedBytes);

// Gives each thread the total of those that share its variable. The whole block must call this.
__device__ DeviationSums JoinDeviations(const DeviationSums& own, int columns) {
  auto* const each = reinterpret_cast<DeviationSums*>(shared_memory);
  each[ThreadIndex()] = own;
  __syncthreads();
  DeviationSums all;
  for (int i = ThreadIndex() % columns; i < kBlockThreads; i += columns) {
    all = {all.count + each[i].count, all.sum + each[i].sum,
           std::fmax(all.largest, each[i].largest)};
  }
  __syncthreads();
  return all;
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    MeansKernel(TaskTable<CovarianceTask> table) {
  const CovarianceTask& task = TaskOfBlock(table);
  const int columns = task.mean_columns;
  const int groups = (task.variables + columns - 1) / columns;
  const int block = BlockIndex() - task.first_block;
  const int64_t cell = block / groups;
  const int variable = block % groups * columns + ThreadIndex() % columns;
  const HeaviestSample heaviest = FindHeaviest(task, cell);
  const int weight_exponent = WeightExponentFor(heaviest.weight);
  const bool has_samples = variable < task.variables && heaviest.weight > 0;
  const Compensated pivot =
      has_samples ? LoadVariable(task, cell, variable, heaviest.sample) : Compensated();

  // The second round is for the variables that need scaling.
  Center center(pivot, 0);
  DeviationSums sums;
  for (int round = 0; round < 2; ++round) {
    const bool runs = has_samples && (round == 0 || center.exponent != 0);
    Compensated count;
    DeviationSums own;
    for (int64_t sample = ThreadIndex() / columns; runs && sample < task.samples;
         sample += kBlockThreads / columns) {
      const double weight = SampleWeight(task, cell, sample, weight_exponent);
      if (weight == 0) continue;
      const double deviation = center.DeviationOf(LoadVariable(task, cell, variable, sample));
      count = count + Compensated{weight};
      own = {count.value(), own.sum + weight * deviation,
             std::fmax(own.largest, std::fabs(deviation))};
    }
    const DeviationSums all = JoinDeviations(own, columns);
    if (runs) sums = all;
    if (round == 0) center = Center(pivot, DeviationExponentFor(all.largest));
  }
  if (ThreadIndex() >= columns || variable >= task.variables) return;
  const CovarianceWords state = StateOfCell(task, cell);
  state.SetMean(variable, has_samples ? center.MeanFor(sums.sum / sums.count) : Compensated(),
                center.exponent);
  if (variable > 0) return;
  state.count() = sums.count;
  state.weight_exponent() = weight_exponent;
}

// What a block of ProductsKernel has.
struct ProductSquare {
  int64_t number = 0;  // Among the parts of all cells.
  int64_t cell = 0;
  int64_t first_sample = 0;
  int first_row = 0;
  int first_column = 0;

  __device__ explicit ProductSquare(const CovarianceTask& task) {
    const int sides = (task.variables + kProductSide - 1) / kProductSide;
    const auto squares = static_cast<int>(CovarianceWords::Products(sides));
    const int block = BlockIndex() - task.first_block;
    number = block / squares;
    cell = number / task.work.parts;
    first_sample = number % task.work.parts * task.work.part_samples;
    int row = 0;
    int along = block % squares;
    for (; along >= sides - row; ++row) along -= sides - row;
    first_row = row * kProductSide;
    first_column = (row + along) * kProductSide;
  }
};

// Fills this thread's column of the panels: the weighted deviations of the square's rows, and then
// the plain ones of its columns.
[[gnu::noinline]] __device__ void LoadPanels(const CovarianceTask& task, int64_t cell, int variable,
                                             int64_t first_sample, int depth) {
  double* const column = reinterpret_cast<double*>(shared_memory) + ThreadIndex();
  const CovarianceWords state = StateOfCell(task, cell);
  const bool exists = variable < task.variables;
  const Center center =
      exists ? Center(state.mean(variable), state.exponent(variable)) : Center(Compensated(), 0);
  const auto weight_exponent = static_cast<int>(state.weight_exponent());
  for (int i = 0; i < depth; ++i) {
    const double weight = exists ? SampleWeight(task, cell, first_sample + i, weight_exponent) : 0;
    const double deviation =
        weight == 0 ? 0 : center.DeviationOf(LoadVariable(task, cell, variable, first_sample + i));
    column[i * kBlockThreads] = ThreadIndex() < kProductSide ? weight * deviation : deviation;
  }
}

// Its sums alone take 64 registers a thread, and with 128 in all it spills. So it asks for one
// block fewer on each processor.
__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor - 1)
    ProductsKernel(TaskTable<CovarianceTask> table) {
  const CovarianceTask& task = TaskOfBlock(table);
  const ProductSquare square(task);
  const int row = square.first_row + ThreadIndex() / kThreadsAcross;
  const int column = square.first_column + ThreadIndex() % kThreadsAcross;
  const int loaded = (ThreadIndex() < kProductSide ? square.first_row : square.first_column) +
                     ThreadIndex() % kProductSide;
  const bool has_products = row < task.variables && column < task.variables;
  const int64_t left = task.samples - square.first_sample;
  const int samples =
      left < task.work.part_samples ? static_cast<int>(left) : task.work.part_samples;
  const auto* const panels = reinterpret_cast<const double*>(shared_memory);

  double sums[kThreadRows][kThreadColumns] = {};
  for (int first = 0; first < samples; first += kProductDepth) {
    const int depth = Smaller(kProductDepth, samples - first);
    LoadPanels(task, square.cell, loaded, square.first_sample + first, depth);
    __syncthreads();
#pragma unroll 1
    for (int sample = 0; sample < depth && has_products; ++sample) {
      const double* const rows = panels + sample * kBlockThreads + ThreadIndex() / kThreadsAcross;
      const double* const columns =
          panels + sample * kBlockThreads + kProductSide + ThreadIndex() % kThreadsAcross;
#pragma unroll
      for (int i = 0; i < kThreadRows; ++i) {
#pragma unroll
        for (int j = 0; j < kThreadColumns; ++j) {
          sums[i][j] = std::fma(rows[i * kThreadsDown], columns[j * kThreadsAcross], sums[i][j]);
        }
      }
    }
    __syncthreads();
  }
  double* const products =
      task.parts == nullptr
          ? &StateOfCell(task, square.cell).product(0, 0)
          : task.parts + square.number * CovarianceWords::Products(task.variables);
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
#pragma unroll
    for (int j = 0; j < kThreadColumns; ++j) {
      const int own_row = row + i * kThreadsDown;
      const int own_column = column + j * kThreadsAcross;
      if (own_row > own_column || own_column >= task.variables) continue;
      products[CovarianceWords::PlaceOf(task.variables, own_row, own_column)] = sums[i][j];
    }
  }
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    ProductsMergeKernel(TaskTable<CovarianceTask> table) {
  const CovarianceTask& task = TaskOfBlock(table);
  const int64_t products = CovarianceWords::Products(task.variables);
  const int64_t cell = ThreadOfTask(task) / products;
  const int64_t place = ThreadOfTask(task) % products;
  if (cell >= task.work.cells) return;
  const double* const parts = task.parts + cell * task.work.parts * products + place;
  double total = 0;
  for (int part = 0; part < task.work.parts; ++part) total += parts[part * products];
  (&StateOfCell(task, cell).product(0, 0))[place] = total;
}

}  // namespace

cudaError_t LaunchSampleWeights(const TaskTable<CovarianceTask>& table, cudaStream_t stream) {
  return Launch(SampleWeightsKernel, table, stream);
}

cudaError_t LaunchMeans(const TaskTable<CovarianceTask>& table, cudaStream_t stream) {
  return Launch(MeansKernel, table, stream);
}

cudaError_t LaunchProducts(const TaskTable<CovarianceTask>& table, cudaStream_t stream) {
  return Launch(ProductsKernel, table, stream);
}

cudaError_t LaunchProductsMerge(const TaskTable<CovarianceTask>& table, cudaStream_t stream) {
  return Launch(ProductsMergeKernel, table, stream);
}

}  // namespace tdreduce::gpu
