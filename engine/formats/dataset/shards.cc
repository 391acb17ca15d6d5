#include "engine/formats/dataset/shards.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <span>

#include "engine/formats/conversion.h"
#include "engine/formats/views.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::formats {
namespace {

class Joiner {
 public:
  Joiner(const std::vector<Shard>& shards, const DatasetOptions& options)
      : shards_(shards), joining_(options.joining), names_(options.names) {
    for (const Shard& shard : shards) {
      auto reader = shard.value.readers.begin();
      ForEachLeaf(shard.value.layout, [&](const Tensor& leaf) { reader_of_[&leaf] = *reader++; });
    }
  }

  absl::StatusOr<JoinedShards> Join() && {
    Places roots;
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      roots.push_back({shard, &shards_[shard].value.layout, &paths_.front()});
    }
    TDREDUCE_ASSIGN_OR_RETURN(Value layout, JoinValues(roots, {}));
    if (!shared_.empty() && !lone_.empty()) return Lacking(lone_, {}, Describe(shared_.front()));
    TDREDUCE_RETURN_IF_ERROR(CheckNotVersions());
    TDREDUCE_RETURN_IF_ERROR(ValidateValue(layout));
    return JoinedShards{{std::move(layout), std::move(readers_)}, Summary()};
  }

 private:
  struct Place {
    size_t shard;
    const Value* value;
    const KeyPath* path;

    const Tensor* tensor() const { return std::get_if<Tensor>(value); }
    const TensorDict* dict() const { return std::get_if<TensorDict>(value); }
  };
  using Places = std::vector<Place>;  // Of one key path, in the order of the shards.

  const std::string& FileOf(Place place) const { return shards_[place.shard].name; }
  static std::string Describe(Place place) { return FormatPath(*place.path); }

  template <class... Parts>
  absl::Status Fault(Place place, const Parts&... parts) const {
    return Invalid(FileOf(place), ": ", place.path->empty() ? "" : Describe(place) + ": ",
                   parts...);
  }

  // The error for a key that not all shards have. It names the first shard that is in neither list.
  absl::Status Lacking(const Places& places, const Places& blanks,
                       const std::string& common) const {
    std::vector<bool> has(shards_.size());
    for (const Place place : places) has[place.shard] = true;
    for (const Place place : blanks) has[place.shard] = true;
    const std::string rule =
        joining_ == Joining::kAuto
            ? ", but " + common +
                  " is in several files; they must all have the same keys, or none in common,"
            : absl::StrCat("; with ", names_.stack, " or ", names_.concat,
                           " all files must have the same keys");
    return Invalid(shards_[std::ranges::find(has, false) - has.begin()].name, ": lacks ",
                   Describe(places.front()), " of ", FileOf(places.front()), rule, " after ",
                   names_.select, " and ", names_.exclude);
  }

  // Shards of a table share their rows. Other files that are alike are most often checkpoints of
  // one model, whose mean along an existing dim is nonsense.
  absl::Status CheckNotVersions() const {
    if (joining_ != Joining::kAuto || !same_shapes_) return absl::OkStatus();
    const auto first_dim = [](Place place) { return place.tensor()->shape.front(); };
    for (const Place place : shared_) {
      const Place first = shared_.front();
      if (first_dim(place) == first_dim(first)) continue;
      return Invalid(
          Names(), " have the same keys and shapes, but their tensors share no first ",
          "dim: ", Describe(first), " is ", FormatShape(first.tensor()->shape), " and ",
          Describe(place), " is ", FormatShape(place.tensor()->shape), "; say ", names_.stack,
          " to join them along a new first dim, as to average checkpoints over dim 0, or ",
          names_.concat, " to join each tensor along its own first dim");
    }
    return absl::OkStatus();
  }

  std::string Names() const {
    if (shards_.size() == 1) return shards_.front().name;
    return absl::StrCat(shards_.front().name, shards_.size() == 2 ? " and " : " to ",
                        shards_.back().name);
  }

  std::string Summary() const {
    const std::string files =
        absl::StrCat(shards_.size(), shards_.size() == 1 ? " file (" : " files (", Names(), ")");
    if (joining_ == Joining::kStack) return "stacked " + files + " along a new dim 0";
    if (shared_.empty()) return "joined the keys of " + files + " into one dict";
    return "joined " + files + " along their existing dim 0";
  }

  // JSON without rows cannot tell their shape or keys: it is [], or {} for a column of pandas.
  bool IsBlank(Place place) const {
    if (!shards_[place.shard].findings.is_text || joining_ == Joining::kStack) return false;
    if (place.tensor() != nullptr) return place.tensor()->shape == Shape{0};
    return !place.path->empty() && place.dict()->entries.empty();
  }

  // `blanks` are the shards that have no rows at this key path or above it.
  absl::StatusOr<Value> JoinValues(Places places, Places blanks) {
    if (const auto is_blank = [&](Place place) { return IsBlank(place); };
        !std::ranges::all_of(places, is_blank)) {
      // Beside other dicts, {} is an empty dict and not a column without rows.
      const bool has_dict = std::ranges::any_of(
          places, [&](Place place) { return place.dict() != nullptr && !IsBlank(place); });
      std::erase_if(places, [&](Place place) {
        if (!is_blank(place) || (has_dict && place.dict() != nullptr)) return false;
        blanks.push_back(place);
        return true;
      });
    }
    const auto kind = [](Place place) { return place.dict() != nullptr ? "keys" : "one tensor"; };
    const bool is_dict = places.front().dict() != nullptr;
    for (const Place place : places) {
      if ((place.dict() != nullptr) == is_dict) continue;
      return Fault(place, "holds ", kind(place), ", but ", kind(places.front()), " in ",
                   FileOf(places.front()));
    }
    if (!is_dict) return JoinTensors(places, blanks);
    std::vector<Places> entries;
    std::map<std::string_view, size_t> entry_at;
    for (const Place place : places) {
      for (const auto& [key, value] : place.dict()->entries) {
        const auto [known, is_new] = entry_at.try_emplace(key, entries.size());
        if (is_new) {
          paths_.emplace_back(*place.path).push_back(key);
          entries.emplace_back();
        }
        Places& entry = entries[known->second];
        entry.push_back({place.shard, &value, is_new ? &paths_.back() : entry.front().path});
      }
    }
    TensorDict dict;
    for (const Places& entry : entries) {
      TDREDUCE_ASSIGN_OR_RETURN(Value value, JoinValues(entry, blanks));
      dict.entries.push_back({entry.front().path->back(), std::move(value)});
    }
    JoinBatchSizes(places, dict);
    return dict;
  }

  // Call it after the dict's tensors are joined, since only they show whether the files add rows
  // along dim 0.
  void JoinBatchSizes(const Places& places, TensorDict& joined) const {
    const bool adds_rows = joining_ != Joining::kStack && !shared_.empty();
    Shape batch = places.front().dict()->batch_size;
    std::vector<std::string> names = places.front().dict()->dim_names;
    int64_t rows = 0;
    for (const Place place : places) {
      Shape own = place.dict()->batch_size;
      if (adds_rows && !own.empty() && !batch.empty()) {
        rows = std::min(rows + std::exchange(own.front(), batch.front()), kMaxElements + 1);
      }
      batch.erase(std::ranges::mismatch(batch, own).in1, batch.end());
      if (place.dict()->dim_names != names) names.clear();
    }
    if (batch.empty()) return;
    if (adds_rows) batch.front() = rows;
    if (!names.empty()) names.resize(batch.size());
    if (joining_ == Joining::kStack) {
      batch.insert(batch.begin(), std::ssize(places));
      if (!names.empty()) names.emplace(names.begin());
    }
    joined.batch_size = std::move(batch);
    joined.dim_names = std::move(names);
  }

  const std::shared_ptr<TensorReader>& ReaderAt(Place place) const {
    return reader_of_.at(place.tensor());
  }

  // The piece whose dtype all get: the first of a binary format, or else the widest with elements.
  Place DTypeModel(const Places& places) const {
    return std::ranges::max(places, {}, [&](Place place) {
      if (!shards_[place.shard].findings.is_text) return 5;
      const Tensor& tensor = *place.tensor();
      if (tensor.elements() == 0) return 0;
      constexpr std::array kOrder = {DType::kBool, DType::kInt64, DType::kUInt64, DType::kFloat64};
      return 1 + static_cast<int>(std::ranges::find(kOrder, tensor.dtype) - kOrder.begin());
    });
  }

  absl::Status CheckShape(Place place, Place first) const {
    const Shape& own = place.tensor()->shape;
    const Shape& expected = first.tensor()->shape;
    if (joining_ == Joining::kStack) {
      if (own == expected) return absl::OkStatus();
      return Fault(place, "shape ", FormatShape(own), " cannot be stacked on ",
                   FormatShape(expected), " in ", FileOf(first));
    }
    if (own.empty()) {
      return Fault(place, "is a scalar, which has no dim 0 to join the files along as ",
                   names_.concat, " does; ", names_.stack, " joins them along a new one");
    }
    if (std::ranges::equal(std::span(own).subspan(1), std::span(expected).subspan(1))) {
      return absl::OkStatus();
    }
    return Fault(place, "shape ", FormatShape(own), " cannot be joined along dim 0 to ",
                 FormatShape(expected), " in ", FileOf(first));
  }

  absl::StatusOr<std::shared_ptr<TensorReader>> PieceAt(Place place, Place model) const {
    const DType own = place.tensor()->dtype;
    const DType dtype = model.tensor()->dtype;
    if (own != dtype && !shards_[place.shard].findings.is_text) {
      return Fault(place, "is ", DTypeName(own), ", but ", DTypeName(dtype), " in ", FileOf(model));
    }
    absl::StatusOr<std::shared_ptr<TensorReader>> piece = ConvertExactly(ReaderAt(place), dtype);
    if (!piece.ok()) {
      return Fault(place, piece.status().message(), ", and that is the dtype in ", FileOf(model));
    }
    return piece;
  }

  absl::StatusOr<Value> JoinTensors(const Places& places, const Places& blanks) {
    const Place first = places.front();
    const size_t files = places.size() + blanks.size();
    if (files == 1 && joining_ == Joining::kAuto) {
      if (lone_.empty()) lone_ = places;
      readers_.push_back(ReaderAt(first));
      return *first.tensor();
    }
    if (files < shards_.size()) return Lacking(places, blanks, "it");
    shared_.push_back(first);
    same_shapes_ &= blanks.empty();
    const Place model = DTypeModel(places);
    Readers pieces;
    int64_t rows = 0;
    for (const Place place : places) {
      TDREDUCE_RETURN_IF_ERROR(CheckShape(place, first));
      TDREDUCE_ASSIGN_OR_RETURN(pieces.emplace_back(), PieceAt(place, model));
      same_shapes_ &= pieces.back()->shape() == pieces.front()->shape();
      if (joining_ != Joining::kStack &&
          __builtin_add_overflow(rows, pieces.back()->shape()[0], &rows)) {
        return Fault(place, "too many rows");
      }
    }
    readers_.push_back(joining_ == Joining::kStack ? Stack(std::move(pieces), 0)
                                                   : Concatenate(std::move(pieces)));
    return Tensor{readers_.back()->dtype(), readers_.back()->shape()};
  }

  const std::vector<Shard>& shards_;
  const Joining joining_;
  const OptionNames& names_;
  std::map<const Tensor*, std::shared_ptr<TensorReader>> reader_of_;
  std::deque<KeyPath> paths_ = {KeyPath()};  // What places point at. The first is the root's.
  Readers readers_;
  Places shared_;  // The first piece of each tensor that is joined.
  Places lone_;    // The first tensor that is in one shard only.
  bool same_shapes_ = true;
};

}  // namespace

absl::StatusOr<JoinedShards> JoinShards(const std::vector<Shard>& shards,
                                        const DatasetOptions& options) {
  if (shards.size() == 1 && options.joining != Joining::kStack)
    return JoinedShards{shards.front().value};
  return Joiner(shards, options).Join();
}

}  // namespace tdreduce::formats
