#pragma once

#include <cstdint>

#include "engine/cuda/kernels/wide.h"

// Covariances, in up to four launches over the same tasks.
namespace tdreduce::gpu {

// A block finds the means of up to this many variables, and its other threads share their samples.
inline constexpr int kMeanColumns = 32;
// A block multiplies this many variables by as many others, for so many samples at a time.
inline constexpr int kProductSide = 64;
inline constexpr int kProductDepth = 16;

inline constexpr int64_t kMeansSharedBytes = 3 * sizeof(double) * kBlockThreads;
inline constexpr int64_t kProductsSharedBytes = 2 * sizeof(double) * kProductDepth * kProductSide;

struct CovarianceTask {
  int32_t first_block = 0;
  WideWork work;
  int32_t variables = 1;
  int32_t mean_columns = 1;  // A power of two.
  int64_t samples = 0;
  double* weights = nullptr;  // [cell][sample]; null if all are 1.
  double* parts = nullptr;    // [cell][part][product]; null if there is one part.
};

// A thread for each of `weights`.
cudaError_t LaunchSampleWeights(const TaskTable<CovarianceTask>& table, cudaStream_t stream);
// A block for each cell and each `mean_columns` variables.
cudaError_t LaunchMeans(const TaskTable<CovarianceTask>& table, cudaStream_t stream);
// A block for each cell, each part, and each square of products that reaches the upper triangle.
cudaError_t LaunchProducts(const TaskTable<CovarianceTask>& table, cudaStream_t stream);
// A thread for each product of each cell.
cudaError_t LaunchProductsMerge(const TaskTable<CovarianceTask>& table, cudaStream_t stream);

}  // namespace tdreduce::gpu
