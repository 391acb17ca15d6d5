#include "client/python/native/arrays.h"

#include <algorithm>
#include <utility>

#include "client/python/native/fields.h"
#include "client/python/native/files.h"
#include "client/python/native/strided_copy.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::python {
namespace {

using CpuArray = nb::ndarray<nb::ro, nb::device::cpu>;

// Up to this many bytes in all are copied before the call. A small call is then planned only once,
// and a bad index or weight gets the error that a server gives for one that came with the request.
constexpr int64_t kMaxCopiedBytes = 1 << 20;

std::span<const int64_t> ShapeOf(const CpuArray& array) {
  return {array.shape_ptr(), array.ndim()};
}

// An array may have been resized since Python read its shape.
CpuArray Import(nb::handle elements, DType dtype, const Shape& shape) {
  auto array = nb::cast<CpuArray>(elements, /*convert=*/false);
  if (!std::ranges::equal(ShapeOf(array), shape) ||
      std::cmp_not_equal(array.itemsize(), SizeOf(dtype))) {
    Check(Invalid("a tensor changed during the call: expected ", FormatShape(shape), " of ",
                  DTypeName(dtype), ", but got the shape ", FormatShape(ShapeOf(array))));
  }
  if (array.data_handle() == nullptr && array.size() > 0) {
    Check(Invalid("a tensor of shape ", FormatShape(shape), " has no memory"));
  }
  return array;
}

bool IsRowMajorAndAligned(const CpuArray& array) {
  int64_t stride = 1;
  for (size_t dim = array.ndim(); dim-- > 0; stride *= array.shape_ptr()[dim]) {
    if (array.shape(dim) != 1 && array.stride(dim) != stride) return false;
  }
  return reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0;
}

void CopyBox(const CpuArray& array, const Box& box, std::byte* packed) {
  CopyStrided(static_cast<const std::byte*>(array.data()), {array.stride_ptr(), array.ndim()},
              static_cast<int64_t>(array.itemsize()), box, packed);
}

}  // namespace

Value Arrays::Add(nb::handle value, Access access) {
  const auto parts = nb::cast<nb::tuple>(value);
  if (nb::isinstance<nb::str>(parts[0])) return AddTensor(value, access);
  TensorDict dict{FromPython<Shape>(parts[0]), FromPython<std::vector<std::string>>(parts[1])};
  for (const nb::handle entry : nb::cast<nb::iterable>(parts[2])) {
    const auto pair = nb::cast<nb::tuple>(entry);
    dict.entries.push_back({std::string(TextOf(pair[0])), Add(pair[1], access)});
  }
  return dict;
}

Tensor Arrays::AddTensor(nb::handle tensor, Access access) {
  const auto parts = nb::cast<nb::tuple>(tensor);
  Tensor result{FromPython<DType>(parts[0]), FromPython<Shape>(parts[1])};
  Leaf& leaf = leaves_.emplace_back(Leaf{result.dtype, parts[2]});
  if (leaf.elements.is_none()) return result;
  has_elements_ = true;
  if (nb::ndarray_check(leaf.elements)) {
    leaf.array = Import(leaf.elements, result.dtype, result.shape);
    if (access == Access::kInPlace && IsRowMajorAndAligned(leaf.array)) {
      result.data = leaf.array.data();
    }
  } else if (nb::isinstance<nb::tuple>(leaf.elements)) {
    AddResident(leaf, result);
    return result;
  } else if (nb::isinstance<FileTensor>(leaf.elements)) {
    leaf.file = nb::cast<FileTensor&>(leaf.elements).reader.get();
    if (leaf.file->dtype() != result.dtype || leaf.file->shape() != result.shape) {
      throw nb::value_error("a file's tensor has another dtype or shape");
    }
    result.data = leaf.file->Find(Box::Whole(result.shape));
    return result;
  }
  if (result.data == nullptr && !is_lazy_) CopyIfSmall(leaf, result);
  return result;
}

// A resident tensor needs no Access, since the core reads an index, and checks weights, through
// Read.
void Arrays::AddResident(Leaf& leaf, const Tensor& tensor) {
  const auto pair = nb::cast<nb::tuple>(leaf.elements);
  leaf.elements = pair[1];
  std::unique_ptr<GpuArray> array = GpuArray::Import(pair[0], tensor);
  if (array == nullptr || array->gpu != gpu_.value_or(array->gpu)) return;
  gpu_ = array->gpu;
  leaf.resident = std::move(array);
}

const DeviceView* Arrays::Resident(int64_t tensor) const {
  const std::unique_ptr<GpuArray>& array = leaves_[tensor].resident;
  return array == nullptr ? nullptr : &array->view;
}

void Arrays::CopyIfSmall(const Leaf& leaf, Tensor& tensor) {
  const int64_t elements = CheckedElements(tensor.shape).value_or(0);
  if (elements == 0 || tensor.bytes() > kMaxCopiedBytes - copied_bytes_) return;
  copied_bytes_ += tensor.bytes();
  std::byte* const copy = copies_.emplace_back(tensor.bytes()).data();
  const Box whole = Box::Whole(tensor.shape);
  leaf.array.is_valid() ? CopyBox(leaf.array, whole, copy) : ReadByPython(leaf, whole, copy);
  tensor.data = copy;
}

void Arrays::ReadByPython(const Leaf& leaf, const Box& box, std::byte* elements) const {
  const nb::object part = CallPython(
      read_box_, nb::make_tuple(leaf.elements, ToPython(box.start), ToPython(box.shape)));
  CopyBox(Import(part, leaf.dtype, box.shape), Box::Whole(box.shape), elements);
}

bool Arrays::Overlaps(const Tensor& tensor) const {
  const auto begin = reinterpret_cast<intptr_t>(tensor.data);
  return std::ranges::any_of(leaves_, [&](const Leaf& leaf) {
    if (!leaf.array.is_valid()) return leaf.file == nullptr;
    const int64_t size = SizeOf(leaf.dtype);
    auto lowest = reinterpret_cast<intptr_t>(leaf.array.data());
    intptr_t highest = lowest;
    for (size_t dim = 0; dim < leaf.array.ndim(); ++dim) {
      const int64_t span = (leaf.array.shape_ptr()[dim] - 1) * leaf.array.stride(dim) * size;
      (span < 0 ? lowest : highest) += span;
    }
    return lowest < begin + tensor.bytes() && begin < highest + size;
  });
}

absl::Status Arrays::Read(const core::TensorBox& box, std::byte* elements) {
  TDREDUCE_RETURN_IF_ERROR(PollSignals());
  const Leaf& leaf = leaves_[box.tensor];
  if (leaf.file != nullptr) return leaf.file->Read(box.box, reinterpret_cast<char*>(elements));
  if (leaf.array.is_valid()) {
    CopyBox(leaf.array, box.box, elements);
    return absl::OkStatus();
  }
  return RunWithGil([&] { ReadByPython(leaf, box.box, elements); });
}

}  // namespace tdreduce::python
