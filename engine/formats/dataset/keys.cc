#include "engine/formats/dataset/keys.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "engine/formats/views.h"
#include "engine/tensor/text.h"
#include "rapidjson/encodings.h"
#include "rapidjson/stringbuffer.h"

namespace tdreduce::formats {
namespace {

constexpr uint32_t kLastCodePoint = 0x10FFFF;

// Gives rows of bytes or of code points as rows of UTF-8, padded with zeros to `width` bytes.
// `width` must hold the longest.
class PaddedText final : public TensorReader {
 public:
  PaddedText(std::shared_ptr<TensorReader> text, int64_t width)
      : TensorReader(DType::kUInt8, {text->shape()[0], width}), text_(std::move(text)) {}

  absl::Status Read(const Box& box, char* out) override {
    constexpr int64_t kElementsAtOnce = 1 << 14;
    const int64_t length = text_->shape()[1];
    const int64_t step = std::max<int64_t>(kElementsAtOnce / length, 1);
    std::vector<uint32_t> rows(std::min(step, box.shape[0]) * length);
    auto* const bytes = reinterpret_cast<char*>(rows.data());
    std::memset(out, 0, box.elements());
    for (int64_t done = 0; done < box.shape[0]; done += step) {
      const int64_t count = std::min(step, box.shape[0] - done);
      TDREDUCE_RETURN_IF_ERROR(text_->Read({{box.start[0] + done, 0}, {count, length}}, bytes));
      for (int64_t row = 0; row < count; ++row, out += box.shape[1]) {
        std::string_view text(bytes + row * length, length);
        if (text_->dtype() == DType::kUInt32) {
          TDREDUCE_ASSIGN_OR_RETURN(text, Encode(std::span(rows).subspan(row * length, length)));
        } else if (!IsUtf8(text)) {
          return Invalid("a key is not text in UTF-8");
        }
        if (box.start[1] < std::ssize(text)) text.copy(out, box.shape[1], box.start[1]);
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::string_view> Encode(std::span<const uint32_t> points) {
    encoded_.Clear();
    for (const uint32_t point : points) {
      const bool is_surrogate = point >= 0xD800 && point <= 0xDFFF;
      if (point > kLastCodePoint || is_surrogate) return Invalid("a key is not text in Unicode");
      rapidjson::UTF8<>::Encode(encoded_, point);
    }
    return std::string_view(encoded_.GetString(), encoded_.GetSize());
  }

  const std::shared_ptr<TensorReader> text_;
  rapidjson::StringBuffer encoded_;
};

bool HoldsText(const Shard& shard) {
  return shard.findings.key_type == kTextKeys && shard.value.readers.size() == 1;
}

void PadTo(int64_t width, LazyValue& value) {
  std::shared_ptr<TensorReader>& reader = value.readers.front();
  reader = std::make_shared<PaddedText>(reader, width);
  ForEachLeaf(value.layout, [&](Tensor& leaf) { leaf = {reader->dtype(), reader->shape()}; });
}

}  // namespace

void EncodeKeys(Shard& shard) {
  if (!HoldsText(shard)) return;
  const TensorReader& text = *shard.value.readers.front();
  PadTo(text.shape()[1] * SizeOf(text.dtype()), shard.value);
}

absl::StatusOr<std::string> UniteKeys(std::span<Shard> shards) {
  const auto describe = [](const Shard& shard) {
    return shard.findings.key_type.empty() ? "numbers" : shard.findings.key_type;
  };
  const Shard* first = nullptr;
  int64_t width = 0;
  for (const Shard& shard : shards) {
    const Readers& readers = shard.value.readers;
    if (readers.size() > 1) return Invalid(shard.name, ": has several tensors; name the keys");
    // JSON without rows says nothing of their type.
    if (readers.empty() || (shard.findings.is_text && readers[0]->shape() == Shape{0})) continue;
    if (first == nullptr) first = &shard;
    if (shard.findings.key_type != first->findings.key_type) {
      return Invalid(shard.name, ": its keys are ", describe(shard), ", but those of ", first->name,
                     " are ", describe(*first));
    }
    if (HoldsText(shard)) width = std::max(width, readers[0]->shape()[1]);
  }
  for (Shard& shard : shards) {
    if (HoldsText(shard) && shard.value.readers[0]->shape()[1] < width) PadTo(width, shard.value);
  }
  return first != nullptr ? first->findings.key_type : "";
}

absl::Status CheckKeyShapes(const Dataset& dataset) {
  for (const std::shared_ptr<TensorReader>& reader : dataset.value.readers) {
    Shape shape = reader->shape();
    if (shape.size() > 1 && (dataset.key_type == kTextKeys || shape.back() == 1)) shape.pop_back();
    if (shape.size() != 1) {
      return Invalid("the keys have the shape ", FormatShape(shape), "; expected one for each row");
    }
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::formats
