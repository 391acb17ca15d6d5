#include "engine/cpu/load/filter.h"

#include <algorithm>

#include "engine/tensor/element.h"

namespace tdreduce::cpu {

bool Filter::fits_float() const {
  if (!has_weights()) return true;
  return source_->weights.scale == 1 && FitsFloat32(stage_->inputs[source_->weights.input].dtype);
}

const InputBuffer* Filter::DenseWeights() const {
  const Broadcast& weights = source_->weights;
  if (source_->mask.present() || !has_weights() || weights.scale != 1) return nullptr;
  const bool dense = weights.runs.size() == 1 && weights.runs.front().stride == 1;
  return dense ? &stage_->inputs[weights.input] : nullptr;
}

template <class T, class Use>
void Filter::ForEachFactor(Use use) const {
  if (source_->mask.present()) {
    // The planner takes only bool masks.
    const auto* mask = reinterpret_cast<const Bool*>(stage_->inputs[source_->mask.input].data);
    use(source_->mask.runs, [mask](int64_t i) { return static_cast<T>(Widen(mask[i])); });
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (!has_weights()) return;
    const InputBuffer& input = stage_->inputs[source_->weights.input];
    VisitDType(input.dtype, [&]<class Stored>(Stored) {
      const auto* stored = reinterpret_cast<const Stored*>(input.data);
      use(source_->weights.runs,
          [stored, scale = static_cast<T>(source_->weights.scale)](int64_t i) {
            return static_cast<T>(Widen(stored[i])) * scale;
          });
    });
  }
}

template <class T>
void Filter::Apply(int64_t first, int64_t count, T* __restrict weights) const {
  ForEachFactor<T>([&](const Runs& runs, auto factor_at) {
    const Run inner = runs.empty() ? Run{} : runs.back();
    const Run outer = runs.size() < 2 ? Run{} : runs[runs.size() - 2];
    // Dividing once for many inner runs matters where they are short.
    for (int64_t done = 0; done < count;) {
      int64_t skipped = (first + done) % inner.size;
      int64_t offset = OffsetOf(runs, first + done - skipped);
      for (int64_t run = (first + done) / inner.size % outer.size; run < outer.size && done < count;
           ++run, offset += outer.stride) {
        const int64_t length = std::min(count - done, inner.size - skipped);
        if (inner.stride == 0) {
          const T factor = factor_at(offset);
          for (int64_t i = 0; i < length; ++i) weights[done + i] *= factor;
        } else {
          for (int64_t i = 0; i < length; ++i) weights[done + i] *= factor_at(offset + skipped + i);
        }
        done += length;
        skipped = 0;
      }
    }
  });
}

template <class T>
void Filter::Apply(int64_t base, std::span<const int64_t> offsets, T* weights) const {
  ForEachFactor<T>([&](const Runs& runs, auto factor_at) {
    for (size_t i = 0; i < offsets.size(); ++i) {
      weights[i] *= factor_at(OffsetOf(runs, base + offsets[i]));
    }
  });
}

template <class T>
void Filter::Apply(const Window& window, T* weights) const {
  if (window.listed()) {
    const int64_t length = window.list.length;
    const auto numbers = window.list.numbers.first(window.elements() / length);
    if (window.stride == 1) return Apply(window.offset, numbers, weights);
    for (const int64_t number : numbers) {
      Apply(window.offset + number * window.stride, length, weights);
      weights += length;
    }
  } else if (window.gathered()) {
    for (const int64_t outer : window.outer_offsets) {
      Apply(window.offset + outer, window.inner_offsets, weights);
      weights += window.inner_offsets.size();
    }
  } else if (window.contiguous()) {
    Apply(window.offset, window.elements(), weights);
  } else {
    for (int64_t row = 0; row < window.rows; ++row) {
      Apply(window.offset + row * window.stride, window.width, weights + row * window.width);
    }
  }
}

template void Filter::Apply(const Window&, float*) const;
template void Filter::Apply(const Window&, double*) const;
template void Filter::Apply(const Window&, int64_t*) const;
template void Filter::Apply(int64_t, int64_t, float*) const;
template void Filter::Apply(int64_t, int64_t, double*) const;
template void Filter::Apply(int64_t, int64_t, int64_t*) const;
template void Filter::Apply(int64_t, std::span<const int64_t>, float*) const;
template void Filter::Apply(int64_t, std::span<const int64_t>, double*) const;
template void Filter::Apply(int64_t, std::span<const int64_t>, int64_t*) const;

}  // namespace tdreduce::cpu
