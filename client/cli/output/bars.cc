#include "client/cli/output/bars.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cli/output/report.h"
#include "client/cli/output/table.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

constexpr int kEighths = 8;
constexpr std::array kRisingBlocks = {"·", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
constexpr std::array kWideningBlocks = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
constexpr int kBarColumns = 48;
constexpr int64_t kMaxDrawnCells = 64;

// A bin and its edges. For integer data they are the least and the greatest integer in the bin.
struct DrawnBin {
  int64_t number = 0;
  long double low = 0;
  long double high = 0;
};

std::vector<DrawnBin> DrawnBins(const TensorHistogram& histogram) {
  const auto edge = [&](int64_t i) {
    return LoadElement<long double>(histogram.edges.dtype, histogram.edges.data, i);
  };
  std::vector<DrawnBin> bins;
  for (int64_t i = 0; i < histogram.bins(); ++i) {
    DrawnBin bin{i, edge(i), edge(i + 1)};
    if (!IsFloat(histogram.element)) {
      bin.low = std::ceil(bin.low) + 0;  // Never -0.
      bin.high = i + 1 == histogram.bins() ? std::floor(bin.high) : std::ceil(bin.high) - 1;
    }
    if (bin.low <= bin.high) bins.push_back(bin);
  }
  return bins;
}

double CountIn(const TensorHistogram& histogram, int64_t cell, int64_t bin) {
  const Tensor& counts = histogram.counts;
  return LoadElement<double>(counts.dtype, counts.data, cell * histogram.bins() + bin);
}

// Scales the largest to `steps`. It rounds up, so that a lone outlier shows.
std::vector<int> ToSteps(const std::vector<double>& sizes, int steps) {
  const double largest = sizes.empty() ? 0 : std::ranges::max(sizes);
  std::vector<int> scaled;
  scaled.reserve(sizes.size());
  for (const double size : sizes) {
    const double share = size < largest ? size / largest : 1;
    scaled.push_back(size > 0 ? std::max(static_cast<int>(std::ceil(share * steps)), 1) : 0);
  }
  return scaled;
}

// The fewest digits, from six on, that tell all bounds apart.
int DigitsFor(const std::vector<DrawnBin>& bins, DType element) {
  constexpr int kAll = 20;
  int digits = IsFloat(element) ? 6 : kAll;
  const auto text = [&](long double x) { return absl::StrFormat("%.*g", digits, x); };
  for (const DrawnBin& bin : bins) {
    while (digits < kAll && text(bin.low) == text(bin.high)) ++digits;
  }
  return digits;
}

// Such as "[0.5, 1)", "[2, 4]", "7" or "true".
std::string BinLabel(const TensorHistogram& histogram, const DrawnBin& bin, int digits) {
  if (bin.low != bin.high) {
    const bool is_closed = !IsFloat(histogram.element) || bin.number + 1 == histogram.bins();
    return absl::StrFormat("[%.*g, %.*g%s", digits, bin.low, digits, bin.high,
                           is_closed ? "]" : ")");
  }
  if (histogram.element == DType::kBool && (bin.low == 0 || bin.low == 1)) {
    return bin.low == 1 ? "true" : "false";
  }
  return absl::StrFormat("%.*g", digits, bin.low);
}

void PrintOneCell(const TensorHistogram& histogram, const std::vector<DrawnBin>& bins) {
  std::vector<double> counts;
  counts.reserve(bins.size());
  for (const DrawnBin& bin : bins) counts.push_back(CountIn(histogram, 0, bin.number));
  const std::vector<int> lengths = ToSteps(counts, kBarColumns * kEighths);
  const int digits = DigitsFor(bins, histogram.element);
  std::vector<Row> rows;
  for (size_t i = 0; i < bins.size(); ++i) {
    std::string bar;
    for (int column = 0; column < lengths[i] / kEighths; ++column) bar += kRisingBlocks.back();
    rows.push_back({BinLabel(histogram, bins[i], digits),
                    BriefElement(histogram.counts, bins[i].number),
                    bar + kWideningBlocks.at(lengths[i] % kEighths)});
  }
  PrintTable(rows, 1, std::cout, 1);
}

void PrintEachCell(const TensorHistogram& histogram, const std::vector<DrawnBin>& bins) {
  const int digits = DigitsFor(bins, histogram.element);
  std::cout << absl::StrFormat("%d bins from %.*g to %.*g\n", bins.size(), digits, bins.front().low,
                               digits, bins.back().high);
  const Shape cells(histogram.counts.shape.begin(), histogram.counts.shape.end() - 1);
  std::vector<Row> rows;
  for (int64_t cell = 0; cell < std::min(histogram.cells(), kMaxDrawnCells); ++cell) {
    double total = 0;
    for (const DrawnBin& bin : bins) total += CountIn(histogram, cell, bin.number);
    rows.push_back({FormatPosition(cells, cell),
                    absl::StrFormat("%.*g", IsFloat(histogram.counts.dtype) ? 6 : 17, total),
                    Sparkline(histogram, cell)});
  }
  PrintTable(rows, 1, std::cout, 1);
  if (const int64_t rest = histogram.cells() - kMaxDrawnCells; rest > 0) {
    std::cout << "and " << rest << " more; --json gives all\n";
  }
}

}  // namespace

bool TensorHistogram::IsWellFormed() const {
  return edges.shape.size() == 1 && bins() > 0 && !counts.shape.empty() &&
         counts.shape.back() == bins();
}

bool TensorHistogram::IsEmpty() const {
  for (int64_t i = 0; i < counts.elements(); ++i) {
    if (LoadElement<double>(counts.dtype, counts.data, i) != 0) return false;
  }
  return true;
}

// Bins of equal width hold unequal numbers of integers, which would draw flat data as a comb. So
// for integer data a height is the bin's count divided by the integers that it spans.
std::string Sparkline(const TensorHistogram& histogram, int64_t cell) {
  const bool per_integer = histogram.has_equal_bins && !IsFloat(histogram.element);
  std::vector<double> heights;
  for (const DrawnBin& bin : DrawnBins(histogram)) {
    const auto values = static_cast<double>(per_integer ? bin.high - bin.low + 1 : 1);
    heights.push_back(CountIn(histogram, cell, bin.number) / values);
  }
  std::string line;
  for (const int height : ToSteps(heights, kEighths)) line += kRisingBlocks.at(height);
  return line;
}

void PrintBars(const TensorHistogram& histogram) {
  const std::vector<DrawnBin> bins = DrawnBins(histogram);
  if (bins.empty() || histogram.IsEmpty()) {
    std::cout << "no element lies in a bin\n";
    return;
  }
  (histogram.cells() == 1 ? PrintOneCell : PrintEachCell)(histogram, bins);
}

}  // namespace tdreduce::cli
