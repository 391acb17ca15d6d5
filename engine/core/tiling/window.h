#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/support/thread_pool.h"
#include "engine/tensor/box.h"
#include "engine/tensor/layout.h"

namespace tdreduce::core {

// Some elements of a flat array, in order: element e of the window is the array's `At(e)`. Programs
// have no shapes, so this is what a tile is there, and it becomes boxes only at a Source or a Sink.
class Window {
 public:
  Window() = default;  // The first element.
  Window(int64_t offset, const Runs& runs);
  static Window Range(int64_t offset, int64_t count) { return {offset, {{count, 1}}}; }
  static Window Whole(int64_t elements) { return Range(0, elements); }

  int64_t offset() const { return offset_; }
  const Runs& runs() const { return runs_; }  // Merged into as few as will do.
  int64_t elements() const;
  int64_t At(int64_t e) const { return offset_ + OffsetOf(runs_, e); }
  bool contiguous() const { return runs_.empty() || (runs_.size() == 1 && runs_[0].stride == 1); }

  // The window of OffsetOf(walk, At(e)). There is none if this one straddles the walk's runs.
  std::optional<Window> Through(const Runs& walk) const;
  // Each of these elements, with offsets times `stride`, as the start of the `inner` window.
  Window Around(const Window& inner, int64_t stride = 1) const;
  // These elements and then those of `next`, if that goes on along the outermost run.
  std::optional<Window> Joined(const Window& next) const;
  // The same elements once each and in ascending order, and the walk over those that repeats and
  // orders them as here.
  std::pair<Window, Runs> Distinct() const;

  // The boxes that hold the elements one after another, if the array has this shape.
  std::vector<Box> Boxes(const Shape& shape) const;
  // An upper bound on the size of Boxes(shape), found without making them.
  int64_t CountBoxes(const Shape& shape) const;

  // These copy between the array and the window's elements, which are packed.
  void Gather(const std::byte* array, int64_t element_bytes, std::byte* packed,
              ThreadPool& threads = ThreadPool::Serial()) const;
  void Scatter(const std::byte* packed, int64_t element_bytes, std::byte* array,
               ThreadPool& threads = ThreadPool::Serial()) const;

  friend bool operator==(const Window&, const Window&) = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Window& window) {
    return Hash::combine(std::move(hash), window.offset_, window.elements());
  }

 private:
  int64_t offset_ = 0;
  Runs runs_;
};

// Every sum of an offset of `a` and one of `b`, in ascending order. No run of one may lie within a
// run of the other.
struct Interleaved {
  Interleaved(const Window& a, const Window& b);

  Window window;
  Layout layout;  // Of the packed elements, with `a` as the cells and `b` as the samples.
};

}  // namespace tdreduce::core
