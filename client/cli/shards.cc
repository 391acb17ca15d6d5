#include "client/cli/shards.h"

#include <algorithm>
#include <map>
#include <span>

#include "engine/plan/input_tree.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::cli {
namespace {

// Sources that follow each other along dim 0.
class Joined final : public Source {
 public:
  Joined(const Shape& shape, std::vector<std::shared_ptr<Source>> pieces)
      : Source(pieces.front()->dtype(), shape), pieces_(std::move(pieces)) {
    for (const auto& piece : pieces_) starts_.push_back(starts_.back() + piece->shape()[0]);
  }

  absl::Status Read(const Box& box, char* out) override {
    Box own = box;
    const int64_t end = box.start[0] + box.shape[0];
    for (int64_t row = box.start[0]; row < end; row += own.shape[0]) {
      const size_t i = std::ranges::upper_bound(starts_, row) - starts_.begin() - 1;
      own.start[0] = row - starts_[i];
      own.shape[0] = std::min(end, starts_[i + 1]) - row;
      TDREDUCE_RETURN_IF_ERROR(pieces_[i]->Read(own, out));
      out += own.elements() * SizeOf(dtype());
    }
    return absl::OkStatus();
  }

 private:
  const std::vector<std::shared_ptr<Source>> pieces_;
  std::vector<int64_t> starts_ = {0};
};

class Joiner {
 public:
  explicit Joiner(const std::vector<Shard>& shards) : shards_(shards) {
    for (const Shard& shard : shards) trees_.emplace_back(shard.value.layout);
  }

  absl::StatusOr<LazyValue> Join() && {
    Places roots;
    for (size_t shard = 0; shard < shards_.size(); ++shard) roots.push_back({shard, 0});
    TDREDUCE_ASSIGN_OR_RETURN(Value layout, JoinValues(roots));
    if (!shared_.empty() && !lone_.empty()) return Lacking(lone_, Describe(shared_.front()));
    TDREDUCE_RETURN_IF_ERROR(ValidateValue(layout));
    return LazyValue{std::move(layout), std::move(sources_)};
  }

 private:
  struct Place {
    size_t shard;
    int32_t node;
  };
  using Places = std::vector<Place>;  // Of one key path, in the order of the shards.

  const InputTree::Node& At(Place place) const { return trees_[place.shard][place.node]; }
  const std::string& FileOf(Place place) const { return shards_[place.shard].name; }
  std::string Describe(Place place) const { return trees_[place.shard].Describe(place.node); }

  template <class... Parts>
  absl::Status Fault(Place place, const Parts&... parts) const {
    return Invalid(FileOf(place), ": ", place.node > 0 ? Describe(place) + ": " : "", parts...);
  }

  // Names the first shard that is not among `places`.
  absl::Status Lacking(const Places& places, const std::string& common) const {
    size_t shard = 0;
    while (shard < places.size() && places[shard].shard == shard) ++shard;
    return Invalid(shards_[shard].name, ": lacks ", Describe(places.front()), " of ",
                   FileOf(places.front()), ", but ", common,
                   " is in several files; they must all have the same keys, or none in common, "
                   "after --select and --exclude");
  }

  absl::StatusOr<Value> JoinValues(const Places& places) {
    const auto kind = [&](Place place) {
      return At(place).dict != nullptr ? "keys" : "one tensor";
    };
    const bool is_dict = At(places.front()).dict != nullptr;
    for (const Place place : places) {
      if ((At(place).dict != nullptr) == is_dict) continue;
      return Fault(place, "holds ", kind(place), ", but ", kind(places.front()), " in ",
                   FileOf(places.front()));
    }
    if (!is_dict) return JoinTensors(places);
    std::vector<Places> entries;
    std::map<std::string_view, size_t> entry_at;
    for (const auto [shard, node] : places) {
      const InputTree& tree = trees_[shard];
      for (int32_t child = node + 1; child < tree[node].end; child = tree[child].end) {
        const auto [known, is_new] = entry_at.try_emplace(tree[child].key, entries.size());
        if (is_new) entries.emplace_back();
        entries[known->second].push_back({shard, child});
      }
    }
    TensorDict dict;
    for (const Places& entry : entries) {
      TDREDUCE_ASSIGN_OR_RETURN(Value value, JoinValues(entry));
      dict.entries.push_back({std::string(At(entry.front()).key), std::move(value)});
    }
    return dict;
  }

  absl::StatusOr<Value> JoinTensors(const Places& places) {
    std::vector<std::shared_ptr<Source>> pieces;
    for (const Place place : places) {
      pieces.push_back(shards_[place.shard].value.sources[At(place).leaf]);
    }
    const Tensor& first = *At(places.front()).tensor;
    if (Places& example = places.size() == 1 ? lone_ : shared_; example.empty()) example = places;
    if (places.size() == 1) {
      sources_.push_back(pieces.front());
      return first;
    }
    if (places.size() < shards_.size()) return Lacking(places, "it");
    int64_t rows = 0;
    for (const Place place : places) {
      const Tensor& own = *At(place).tensor;
      if (own.shape.empty()) {
        return Fault(place, "is a scalar, which has no dim 0 to join the files along");
      }
      if (own.dtype != first.dtype) {
        return Fault(place, "is ", DTypeName(own.dtype), ", but ", DTypeName(first.dtype), " in ",
                     FileOf(places.front()));
      }
      if (!std::ranges::equal(std::span(own.shape).subspan(1), std::span(first.shape).subspan(1))) {
        return Fault(place, "shape ", FormatShape(own.shape), " cannot be joined along dim 0 to ",
                     FormatShape(first.shape), " in ", FileOf(places.front()));
      }
      if (__builtin_add_overflow(rows, own.shape[0], &rows)) return Fault(place, "too many rows");
    }
    Tensor joined{first.dtype, first.shape};
    joined.shape[0] = rows;
    sources_.push_back(std::make_shared<Joined>(joined.shape, std::move(pieces)));
    return joined;
  }

  const std::vector<Shard>& shards_;
  std::vector<InputTree> trees_;
  std::vector<std::shared_ptr<Source>> sources_;
  Places shared_;  // The first tensor that is in several shards, and the first that is in one.
  Places lone_;
};

}  // namespace

absl::StatusOr<LazyValue> JoinShards(const std::vector<Shard>& shards) {
  if (shards.size() == 1) return shards.front().value;
  return Joiner(shards).Join();
}

}  // namespace tdreduce::cli
