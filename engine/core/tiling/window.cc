#include "engine/core/tiling/window.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "engine/graph/dataflow/expr.h"

namespace tdreduce::core {
namespace {

// Copying this much takes some tens of microseconds, which is what waking a thread costs.
constexpr int64_t kMinSharedBytes = 512 << 10;

// A window in the coordinates of some shape.
struct Coordinates {
  // `count` positions that lie `step` apart on one dim.
  struct Part {
    size_t dim = 0;
    int64_t count = 1;
    int64_t step = 1;
  };

  Shape start;
  absl::InlinedVector<Part, 4> parts;  // Innermost first.
};

Shape StridesOf(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

Shape Unravel(int64_t offset, const Shape& shape) {
  Shape position(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; offset /= shape[dim])
    position[dim] = offset % shape[dim];
  return position;
}

// The window's coordinates in the shape. There are none if a step along some run would carry from
// one dim into the next, unless the run goes around that dim a whole number of times.
std::optional<Coordinates> CoordinatesIn(const Shape& shape, const Window& window) {
  const Shape strides = StridesOf(shape);
  Coordinates found{Unravel(window.offset(), shape)};
  Shape last = found.start;
  for (auto next = window.runs().rbegin(); next != window.runs().rend(); ++next) {
    for (Run run = *next; run.size > 1;) {
      size_t dim = 0;
      while (strides[dim] > run.stride) ++dim;
      const int64_t step = run.stride / strides[dim];
      const int64_t count = (run.size - 1) * step < shape[dim] ? run.size : shape[dim] / step;
      last[dim] += (count - 1) * step;
      const bool wraps_evenly = count > 1 && count * step == shape[dim] && run.size % count == 0;
      if (run.stride % strides[dim] != 0 || last[dim] >= shape[dim] ||
          (count != run.size && !wraps_evenly)) {
        return std::nullopt;
      }
      found.parts.push_back({dim, count, step});
      run = {run.size / count, run.stride * count};
    }
  }
  return found;
}

std::optional<Box> AsBox(const Shape& shape, const Window& window) {
  const std::optional<Coordinates> coordinates = CoordinatesIn(shape, window);
  if (!coordinates) return std::nullopt;
  Box box{coordinates->start, Shape(shape.size(), 1)};
  for (size_t inner = shape.size(); const auto& [dim, count, step] : coordinates->parts) {
    if (step != 1 || dim >= std::exchange(inner, dim)) return std::nullopt;
    box.shape[dim] = count;
  }
  return box;
}

// Appends the boxes that hold `count` consecutive elements from `offset`: at most two for each dim.
void AppendRange(const Shape& shape, int64_t offset, int64_t count, std::vector<Box>& boxes) {
  const Shape strides = StridesOf(shape);
  while (count > 0) {
    size_t dim = 0;
    while (offset % strides[dim] != 0 || strides[dim] > count) ++dim;
    Box& box = boxes.emplace_back(Box{Unravel(offset, shape), shape});
    std::fill_n(box.shape.begin(), dim, 1);
    box.shape[dim] = std::min(count / strides[dim], shape[dim] - box.start[dim]);
    offset += box.elements();
    count -= box.elements();
  }
}

// Calls `visit(offset, packed_offset, length)` for each stretch of neighbours in the window.
template <class Visitor>
void ForEachStretch(const Window& window, Visitor visit) {
  Runs outer = window.runs();
  const auto take_last = [&] {
    const Run last = outer.back();
    outer.pop_back();
    return last;
  };
  const int64_t length = !outer.empty() && outer.back().stride == 1 ? take_last().size : 1;
  const Run rows = outer.empty() ? Run() : take_last();
  const int64_t blocks = window.elements() / std::max<int64_t>(length * rows.size, 1);
  for (int64_t block = 0, packed = 0; block < blocks; ++block) {
    const int64_t first = window.offset() + OffsetOf(outer, block);
    for (int64_t row = 0; row < rows.size; ++row, packed += length) {
      visit(first + row * rows.stride, packed, length);
    }
  }
}

// The same on several threads, which take parts of the outermost run.
template <class Visitor>
void ShareStretches(const Window& window, int64_t bytes, ThreadPool& threads, Visitor visit) {
  if (bytes < kMinSharedBytes) return ForEachStretch(window, visit);
  const Run outer = window.runs().front();
  const int64_t parts = std::min(outer.size, 2 * bytes / kMinSharedBytes);
  threads.Run(parts, bytes, [&](int64_t begin, int64_t end) {
    const int64_t first = outer.size * begin / parts;
    const int64_t before = first * (window.elements() / outer.size);
    Runs runs = window.runs();
    runs.front().size = outer.size * end / parts - first;
    ForEachStretch(
        Window(window.offset() + first * outer.stride, runs),
        [&](int64_t offset, int64_t at, int64_t length) { visit(offset, before + at, length); });
  });
}

// A column is copied element by element, where a call of memcpy would cost several times as much.
void CopyBytes(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace

Window::Window(int64_t offset, const Runs& runs) : offset_(offset), runs_(graph::Compact(runs)) {}

int64_t Window::elements() const {
  int64_t count = 1;
  for (const Run& run : runs_) count *= run.size;
  return count;
}

std::optional<Window> Window::Through(const Runs& walk) const {
  const Runs compact = graph::Compact(walk);
  Shape shape;
  for (const Run& run : compact) shape.push_back(run.size);
  const std::optional<Coordinates> coordinates = CoordinatesIn(shape, *this);
  if (!coordinates) return std::nullopt;
  Runs runs;
  for (const auto& [dim, count, step] : coordinates->parts) {
    runs.insert(runs.begin(), {count, step * compact[dim].stride});
  }
  return Window(OffsetOf(compact, offset_), runs);
}

Window Window::Around(const Window& inner, int64_t stride) const {
  Runs runs = runs_;
  for (Run& run : runs) run.stride *= stride;
  runs.insert(runs.end(), inner.runs_.begin(), inner.runs_.end());
  return {offset_ * stride + inner.offset_, runs};
}

std::optional<Window> Window::Joined(const Window& next) const {
  if (runs_.empty() || runs_.size() != next.runs_.size()) return std::nullopt;
  const Run outer = runs_.front();
  Runs runs = next.runs_;
  const int64_t more = std::exchange(runs.front().size, outer.size);
  if (runs != runs_ || next.offset_ != offset_ + outer.size * outer.stride) return std::nullopt;
  runs.front().size += more;
  return Window(offset_, runs);
}

std::pair<Window, Runs> Window::Distinct() const {
  Runs walk = runs_;
  absl::InlinedVector<Run*, 4> moving;
  for (Run& run : walk) {
    if (run.stride != 0) moving.push_back(&run);
  }
  std::ranges::sort(moving, {}, &Run::stride);
  Runs own;
  for (int64_t stride = 1; Run * run : moving) {
    own.insert(own.begin(), *run);
    run->stride = std::exchange(stride, stride * run->size);
  }
  return {{offset_, own}, graph::Compact(walk)};
}

std::vector<Box> Window::Boxes(const Shape& shape) const {
  if (std::optional<Box> box = AsBox(shape, *this)) return {*std::move(box)};
  std::vector<Box> boxes;
  ForEachStretch(*this, [&](int64_t offset, int64_t, int64_t length) {
    AppendRange(shape, offset, length, boxes);
  });
  return boxes;
}

int64_t Window::CountBoxes(const Shape& shape) const {
  if (AsBox(shape, *this)) return 1;
  const int64_t stretches = elements() / (runs_.back().stride == 1 ? runs_.back().size : 1);
  return std::min(elements(), stretches * 2 * std::ssize(shape));
}

void Window::Gather(const std::byte* array, int64_t element_bytes, std::byte* packed,
                    ThreadPool& threads) const {
  ShareStretches(*this, elements() * element_bytes, threads,
                 [=](int64_t offset, int64_t at, int64_t length) {
                   CopyBytes(packed + at * element_bytes, array + offset * element_bytes,
                             length * element_bytes);
                 });
}

void Window::Scatter(const std::byte* packed, int64_t element_bytes, std::byte* array,
                     ThreadPool& threads) const {
  ShareStretches(*this, elements() * element_bytes, threads,
                 [=](int64_t offset, int64_t at, int64_t length) {
                   CopyBytes(array + offset * element_bytes, packed + at * element_bytes,
                             length * element_bytes);
                 });
}

Interleaved::Interleaved(const Window& a, const Window& b) {
  Runs runs;
  Shape shape;
  DimSet of_b = 0;
  std::span<const Run> left_a = a.runs();
  std::span<const Run> left_b = b.runs();
  while (!left_a.empty() || !left_b.empty()) {
    const bool takes_b = left_a.empty() || (!left_b.empty() && left_b[0].stride > left_a[0].stride);
    std::span<const Run>& left = takes_b ? left_b : left_a;
    if (takes_b) of_b |= DimSet{1} << runs.size();
    runs.push_back(left[0]);
    shape.push_back(left[0].size);
    left = left.subspan(1);
  }
  window = {a.offset() + b.offset(), runs};
  layout = MakeLayout(shape, of_b);
}

}  // namespace tdreduce::core
