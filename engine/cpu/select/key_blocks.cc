#include "engine/cpu/select/key_blocks.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "engine/cpu/load/blocks.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/select/select_kernel.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

template <class Key>
struct KeyPlanes {
  alignas(64) std::array<Key, kTileElements + kMaxLanes> keys;
  alignas(64) std::array<double, kTileElements> weights;
};

}  // namespace

int64_t ColumnsOf(const SelectStep& step, int64_t most) {
  if (step.sources.empty()) return 1;
  const Layout& layout = LargestLayout(step.sources);
  return layout.reduces_innermost() ? 1 : std::min(Innermost(layout.kept).size, most);
}

template <class Key>
void ForEachKeyBlock(const Stage& stage, const SelectStep& step, Range cells, Range samples,
                     const Cancellation& cancellation,
                     absl::FunctionRef<void(const KeyBlock<Key>&)> use) {
  const SelectKernel<Key> kernel = SelectKernelFor<Key>();
  KeyPlanes<Key>& planes = ThreadScratch<KeyPlanes<Key>>();
  ForEachSource(step.sources, samples, [&](const StepSource& source, Range own) {
    // A tile's own weights have the type of its values, which may not hold them.
    const StepSource bare{source.input, source.layout};
    const Filter filter(stage, source);
    const bool by_cell = source.layout.reduces_innermost();
    const BlockFormat format{TileTypeOf(step.order), /*skip_nan=*/false, by_cell,
                             by_cell ? kTileElements : kMaxTileColumns};
    ThreadScratch<BlockReader>().ForEachBlock(
        stage, bare, cells, own, format, cancellation, [&](const Block& block) {
          const Tile& tile = block.tile;
          const int64_t count = tile.rows * tile.width;
          const bool has_nan = kernel.encode(tile, step.order, planes.keys.data());
          const bool skips = has_nan && step.skip_nan;
          const bool has_weights = filter.present() || skips;
          if (has_weights) std::fill_n(planes.weights.data(), count, 1.0);
          if (filter.present()) filter.Apply(block.window, planes.weights.data());
          for (int64_t i = 0; skips && i < count; ++i) {
            planes.weights[i] = IsNanKey(step.order, planes.keys[i]) ? 0 : planes.weights[i];
          }
          use({block.cells,
               {block.samples.begin + source.first_sample, block.samples.end + source.first_sample},
               planes.keys.data(),
               has_weights ? planes.weights.data() : nullptr,
               by_cell ? tile.width : 1,
               by_cell ? 1 : tile.width,
               has_nan && !skips});
        });
  });
}

template void ForEachKeyBlock(const Stage&, const SelectStep&, Range, Range, const Cancellation&,
                              absl::FunctionRef<void(const KeyBlock<int32_t>&)>);
template void ForEachKeyBlock(const Stage&, const SelectStep&, Range, Range, const Cancellation&,
                              absl::FunctionRef<void(const KeyBlock<int64_t>&)>);

void LoadSegments(const Stage& stage, const SampleSegments& segments, Range samples,
                  int64_t* numbers) {
  if (!segments.present()) {
    std::fill_n(numbers, samples.size(), 0);
    return;
  }
  const InputBuffer& index = stage.inputs[segments.index];
  const uint64_t first = segments.first;
  const uint64_t none = segments.count;
  VisitDType(index.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const T* values = reinterpret_cast<const T*>(index.data) + samples.begin;
      for (int64_t i = 0, count = samples.size(); i < count; ++i) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 elements are numbers.
        numbers[i] = static_cast<int64_t>(std::min(static_cast<uint64_t>(values[i]) - first, none));
      }
    }
  });
}

}  // namespace tdreduce::cpu
