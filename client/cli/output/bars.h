#pragma once

#include <cstdint>
#include <string>

#include "tdreduce/tensor.h"

// Histograms, drawn with block characters.
namespace tdreduce::cli {

// The results of histogram and histogram_bin_edges for one tensor.
struct TensorHistogram {
  const Tensor& counts;
  const Tensor& edges;
  DType element = DType::kFloat64;  // A bin that can hold no value of this dtype is not drawn.
  bool has_equal_bins = true;

  int64_t bins() const { return edges.elements() - 1; }
  int64_t cells() const { return counts.elements() / bins(); }
  // Whether both have the shapes of such results.
  bool IsWellFormed() const;
  bool IsEmpty() const;
};

// A character for each bin of one cell, such as "▁▃█▂·▁". Only an empty bin has the dot.
std::string Sparkline(const TensorHistogram& histogram, int64_t cell);

// Prints a bar for each bin or, if there are several cells, a sparkline for each of the first ones.
void PrintBars(const TensorHistogram& histogram);

}  // namespace tdreduce::cli
