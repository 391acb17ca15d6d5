#include "engine/core/groups/key_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/types/span.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce::core {
namespace {

constexpr int64_t kKeyBatchWords = KeyTable::kMaxBytes / sizeof(uint64_t);
constexpr uint64_t kKeySignBit = uint64_t{1} << 63;
constexpr size_t kFirstSlots = 256;
// A table of up to this many slots is at most a quarter full, so that few keys are displaced. In a
// larger one every look-up misses the cache anyway, so it may be half full.
constexpr size_t kMaxSparseSlots = 1 << 20;

using OneWord = std::integral_constant<int64_t, 1>;
// The ordered word of a key's first element, and the key's number.
using KeyHead = std::pair<uint64_t, int32_t>;

// A word that is ordered as the element is.
template <class T>
uint64_t OrderedWord(T element) {
  const auto x = Widen(element);
  if constexpr (std::is_floating_point_v<decltype(x)>) {
    if (x != x) return 0;
    const auto bits = std::bit_cast<uint64_t>(x == 0 ? 0.0 : static_cast<double>(x));
    return bits >= kKeySignBit ? ~bits : bits | kKeySignBit;
  } else if constexpr (std::is_signed_v<decltype(x)>) {
    return static_cast<uint64_t>(int64_t{x}) ^ kKeySignBit;
  } else {
    return x;
  }
}

uint64_t OrderedWordAt(DType dtype, const std::byte* element) {
  return VisitDType(dtype, [&]<class T>(T copy) {
    std::memcpy(&copy, element, sizeof(copy));
    return OrderedWord(copy);
  });
}

void StoreOrderedWord(DType dtype, std::byte* elements, int64_t index, uint64_t word) {
  if (!IsFloat(dtype)) {
    const uint64_t bits = IsSignedInteger(dtype) ? word ^ kKeySignBit : word;
    return StoreElement(dtype, elements, index, static_cast<int64_t>(bits));
  }
  const auto value = std::bit_cast<double>(word >= kKeySignBit ? word ^ kKeySignBit : ~word);
  StoreElement(dtype, elements, index,
               word == 0 ? std::numeric_limits<double>::quiet_NaN() : value);
}

// Abseil seeds its hash for each process, so no fixed set of keys collides.
size_t HashOfKey(const uint64_t* key, int64_t words) {
  if (words == 1) return absl::Hash<uint64_t>()(*key);
  return absl::Hash<absl::Span<const uint64_t>>()(absl::MakeConstSpan(key, words));
}

bool AreEqualKeys(const uint64_t* a, const uint64_t* b, int64_t words) {
  return words == 1 ? *a == *b : std::equal(a, a + words, b);
}

}  // namespace

KeyTable::KeyTable(DType dtype, int64_t width, Host& host)
    : dtype_(dtype),
      width_(width),
      bytes_(width * SizeOf(dtype)),
      words_(CeilDiv(bytes_, sizeof(uint64_t))),
      host_(host),
      keys_(words_) {}

// A single number becomes its ordered word. A row keeps its bytes, with zeros behind them.
void KeyTable::Load(const std::byte* keys, int64_t count, uint64_t* words) const {
  if (width_ == 1) {
    return VisitDType(dtype_, [&]<class T>(T) {
      const auto* const elements = reinterpret_cast<const T*>(keys);
      for (int64_t i = 0; i < count; ++i) words[i] = OrderedWord(elements[i]);
    });
  }
  for (int64_t i = 0; i < count; ++i) {
    words[(i + 1) * words_ - 1] = 0;
    std::memcpy(words + i * words_, keys + i * bytes_, bytes_);
  }
}

template <class Words>
size_t KeyTable::Probe(const uint64_t* key, Words words) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = HashOfKey(key, words) & mask;
  while (slots_[slot] != 0 && !AreEqualKeys(&keys_[slots_[slot] * words], key, words)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

// Most keys lie in their first slot. Those are found by two loops without a branch, whose cache
// misses overlap.
template <class Words>
bool KeyTable::FindLoaded(const uint64_t* keys, Words words, std::span<int32_t> numbers) const {
  const int64_t count = std::ssize(numbers);
  const uint32_t* const slots = slots_.data();
  const uint64_t* const known = keys_.data();
  const size_t mask = slots_.size() - 1;
  std::array<uint32_t, kKeyBatchWords> places;
  for (int64_t i = 0; i < count; ++i) places[i] = slots[HashOfKey(keys + i * words, words) & mask];

  std::array<uint16_t, kKeyBatchWords> displaced;
  size_t misses = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = places[i];
    const bool is_there = AreEqualKeys(known + place * words, keys + i * words, words);
    numbers[i] = static_cast<int32_t>(place - 1);
    displaced[misses] = static_cast<uint16_t>(i);
    misses += static_cast<size_t>(place == 0) | static_cast<size_t>(!is_there);
  }
  bool has_all = true;
  for (const uint16_t i : std::span(displaced).first(misses)) {
    numbers[i] = static_cast<int32_t>(slots[Probe(keys + i * words, words)]) - 1;
    has_all &= numbers[i] != kAbsent;
  }
  return has_all;
}

bool KeyTable::Find(const std::byte* keys, std::span<int32_t> numbers) const {
  std::array<uint64_t, kKeyBatchWords> loaded;
  bool has_all = true;
  for (int64_t first = 0, count = 0; first < std::ssize(numbers); first += count) {
    count = std::min(kKeyBatchWords / words_, std::ssize(numbers) - first);
    const std::span<int32_t> own = numbers.subspan(first, count);
    Load(keys + first * bytes_, count, loaded.data());
    has_all &= words_ == 1 ? FindLoaded(loaded.data(), OneWord(), own)
                           : FindLoaded(loaded.data(), words_, own);
  }
  return has_all;
}

absl::Status KeyTable::Insert(const std::byte* keys, std::span<int32_t> numbers) {
  std::array<uint64_t, kKeyBatchWords> loaded;
  for (int64_t first = 0, count = 0; first < std::ssize(numbers); first += count) {
    count = std::min(kKeyBatchWords / words_, std::ssize(numbers) - first);
    const std::span<int32_t> own = numbers.subspan(first, count);
    if (std::ranges::find(own, kAbsent) == own.end()) continue;
    Load(keys + first * bytes_, count, loaded.data());
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(&slots_[HashOfKey(&loaded[i * words_], words_) & (slots_.size() - 1)]);
    }
    for (int64_t i = 0; i < count; ++i) {
      if (own[i] != kAbsent) continue;
      const uint64_t* const key = &loaded[i * words_];
      size_t slot = Probe(key, words_);
      if (slots_[slot] == 0) {
        if (size() == capacity_) {
          TDREDUCE_RETURN_IF_ERROR(Grow());
          slot = Probe(key, words_);
        }
        keys_.insert(keys_.end(), key, key + words_);
        slots_[slot] = static_cast<uint32_t>(size());
      }
      own[i] = static_cast<int32_t>(slots_[slot]) - 1;
    }
  }
  return absl::OkStatus();
}

absl::Status KeyTable::Grow() {
  if (size() == kMaxKeys) return TooLarge("there are over ", kMaxKeys, " different keys");
  const size_t slots = std::max(2 * slots_.size(), kFirstSlots);
  const int64_t capacity = std::min<int64_t>(slots / (slots <= kMaxSparseSlots ? 4 : 2), kMaxKeys);
  // Beside each key there is room for its share of the old ones while they move, and later for
  // Sort.
  const size_t own = words_ * sizeof(uint64_t);
  const size_t per_key = own + std::max(own / 2, sizeof(KeyHead) + sizeof(int32_t));
  const auto bytes = static_cast<int64_t>(slots * sizeof(uint32_t) + (capacity + 1) * per_key);
  if (const absl::Status status = host_.Reserve(bytes - reserved_bytes_, Lifetime::kCall);
      !status.ok()) {
    return absl::IsResourceExhausted(status)
               ? Within(absl::StrCat("for more than ", size(), " different keys"), status)
               : status;
  }
  reserved_bytes_ = bytes;
  capacity_ = capacity;
  slots_ = std::vector<uint32_t>();
  keys_.reserve((capacity + 1) * words_);
  slots_.resize(slots);
  for (int64_t place = 1, last = size(); place <= last; ++place) {
    slots_[Probe(&keys_[place * words_], words_)] = static_cast<uint32_t>(place);
  }
  return absl::OkStatus();
}

std::vector<int32_t> KeyTable::Sort(std::byte* sorted) const {
  const auto bytes_of = [&](int32_t number) {
    return reinterpret_cast<const std::byte*>(&keys_[(number + int64_t{1}) * words_]);
  };
  std::vector<KeyHead> heads(size());
  for (int32_t number = 0; number < std::ssize(heads); ++number) {
    heads[number] = {width_ == 1 ? keys_[number + 1] : OrderedWordAt(dtype_, bytes_of(number)),
                     number};
  }
  const auto is_less = [&](const KeyHead& a, const KeyHead& b) {
    if (a.first != b.first || a.second == b.second) return a.first < b.first;
    const std::byte* const x = bytes_of(a.second);
    const std::byte* const y = bytes_of(b.second);
    const int64_t differing = std::mismatch(x, x + bytes_, y).first - x;
    const int64_t element = differing - differing % SizeOf(dtype_);
    return OrderedWordAt(dtype_, x + element) < OrderedWordAt(dtype_, y + element);
  };
  if (!std::is_sorted(heads.begin(), heads.end(), is_less)) {
    std::sort(heads.begin(), heads.end(), is_less);
  }

  std::vector<int32_t> places(heads.size());
  for (int32_t place = 0; const auto& [word, number] : heads) {
    if (width_ == 1) {
      StoreOrderedWord(dtype_, sorted, place, word);
    } else {
      std::memcpy(sorted + place * bytes_, bytes_of(number), bytes_);
    }
    places[number] = place++;
  }
  return places;
}

}  // namespace tdreduce::core
