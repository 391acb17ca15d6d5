#include "engine/formats/tensor_reader.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

class MemoryReader final : public TensorReader {
 public:
  MemoryReader(const Tensor& tensor, std::shared_ptr<const void> owner)
      : TensorReader(tensor.dtype, tensor.shape),
        data_(static_cast<const char*>(tensor.data)),
        owner_(std::move(owner)) {}

  absl::Status Read(const Box& box, char* out) override {
    if (data_ == nullptr) return Invalid("a tensor has a shape but no data");
    const BoxRuns runs(shape(), box);
    const int64_t size = SizeOf(dtype());
    const int64_t bytes = runs.length() * size;
    for (int64_t run = 0; run < runs.count(); ++run) {
      std::memcpy(out + run * bytes, data_ + runs.Offset(run) * size, bytes);
    }
    return absl::OkStatus();
  }

  const void* Find(const Box& box) override {
    const BoxRuns runs(shape(), box);
    if (data_ == nullptr || runs.count() != 1) return nullptr;
    return data_ + runs.Offset(0) * SizeOf(dtype());
  }

 private:
  const char* const data_;
  const std::shared_ptr<const void> owner_;
};

}  // namespace

std::shared_ptr<TensorReader> ReaderOf(const Tensor& tensor, std::shared_ptr<const void> owner) {
  return std::make_shared<MemoryReader>(tensor, std::move(owner));
}

absl::StatusOr<char*> Allocate(Tensor& tensor, Owners& owners) {
  void* const block = std::malloc(std::max<int64_t>(tensor.bytes(), 1));
  if (block == nullptr) return TooLarge("not enough memory for ", tensor.bytes(), " bytes");
  owners.emplace_back(block, [](void* allocated) { std::free(allocated); });
  tensor.data = block;
  return static_cast<char*>(block);
}

absl::StatusOr<Tensor> Gather(TensorReader& reader, const Box& box, Owners& owners) {
  Tensor tensor{reader.dtype(), box.shape};
  const bool empty = box.elements() == 0;
  if (!empty) tensor.data = reader.Find(box);
  if (tensor.data != nullptr) return tensor;
  TDREDUCE_ASSIGN_OR_RETURN(char* const elements, Allocate(tensor, owners));
  if (!empty) TDREDUCE_RETURN_IF_ERROR(reader.Read(box, elements));
  return tensor;
}

LazyValue Lazy(const Value& value, const std::shared_ptr<const void>& owner) {
  LazyValue lazy{value};
  ForEachLeaf(lazy.layout, [&](Tensor& leaf) {
    lazy.readers.push_back(ReaderOf(leaf, owner));
    leaf.data = nullptr;
  });
  return lazy;
}

absl::StatusOr<Value> Load(const LazyValue& value, Owners& owners) {
  Value loaded = value.layout;
  std::vector<Tensor*> leaves;
  ForEachLeaf(loaded, [&](Tensor& leaf) { leaves.push_back(&leaf); });
  for (size_t i = 0; i < leaves.size(); ++i) {
    TDREDUCE_ASSIGN_OR_RETURN(*leaves[i],
                              Gather(*value.readers[i], Box::Whole(leaves[i]->shape), owners));
  }
  return loaded;
}

}  // namespace tdreduce::formats
