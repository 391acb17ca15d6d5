#include "engine/formats/dataset/shards.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <span>

#include "engine/formats/conversion.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::cli {
namespace {

// Tensors that follow each other along dim 0.
class Joined final : public formats::TensorReader {
 public:
  Joined(const Shape& shape, std::vector<std::shared_ptr<formats::TensorReader>> pieces)
      : TensorReader(pieces.front()->dtype(), shape), pieces_(std::move(pieces)) {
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
  const std::vector<std::shared_ptr<formats::TensorReader>> pieces_;
  std::vector<int64_t> starts_ = {0};
};

// A reader as the only row of a tensor with one more dim.
class OneRow final : public formats::TensorReader {
 public:
  explicit OneRow(std::shared_ptr<formats::TensorReader> row)
      : TensorReader(row->dtype(), WithLeadingOne(row->shape())), row_(std::move(row)) {}

  absl::Status Read(const Box& box, char* out) override {
    return row_->Read(
        {{box.start.begin() + 1, box.start.end()}, {box.shape.begin() + 1, box.shape.end()}}, out);
  }

 private:
  static Shape WithLeadingOne(Shape shape) {
    shape.insert(shape.begin(), 1);
    return shape;
  }

  const std::shared_ptr<formats::TensorReader> row_;
};

class Joiner {
 public:
  Joiner(const std::vector<Shard>& shards, Joining joining) : shards_(shards), joining_(joining) {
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

  // Names the first shard that is in neither list.
  absl::Status Lacking(const Places& places, const Places& blanks,
                       const std::string& common) const {
    std::vector<bool> has(shards_.size());
    for (const Place place : places) has[place.shard] = true;
    for (const Place place : blanks) has[place.shard] = true;
    const std::string rule =
        joining_ == Joining::kAuto
            ? ", but " + common +
                  " is in several files; they must all have the same keys, or none in common,"
            : "; with --stack or --concat all files must have the same keys";
    return Invalid(shards_[std::ranges::find(has, false) - has.begin()].name, ": lacks ",
                   Describe(places.front()), " of ", FileOf(places.front()), rule,
                   " after --select and --exclude");
  }

  // Shards of a table share their rows. Other files that are alike are most often checkpoints of
  // one model, whose mean along an existing dim is nonsense.
  absl::Status CheckNotVersions() const {
    if (joining_ != Joining::kAuto || !same_shapes_) return absl::OkStatus();
    const auto first_dim = [](Place place) { return place.tensor()->shape.front(); };
    for (const Place place : shared_) {
      const Place first = shared_.front();
      if (first_dim(place) == first_dim(first)) continue;
      return Invalid(Names(), " have the same keys and shapes, but their tensors share no first ",
                     "dim: ", Describe(first), " is ", FormatShape(first.tensor()->shape), " and ",
                     Describe(place), " is ", FormatShape(place.tensor()->shape),
                     "; say --stack to join them along a new first dim, as to average checkpoints ",
                     "with --dim 0, or --concat to join each tensor along its own first dim");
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
    if (!shards_[place.shard].is_json || joining_ == Joining::kStack) return false;
    if (place.tensor() != nullptr) return place.tensor()->shape == Shape{0};
    return !place.path->empty() && place.dict()->entries.empty();
  }

  // `blanks` are the shards that have no rows at this key path or above it.
  absl::StatusOr<Value> JoinValues(Places places, Places blanks) {
    if (const auto is_blank = [&](Place place) { return IsBlank(place); };
        !std::ranges::all_of(places, is_blank)) {
      // An empty dict beside dicts is just that.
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
    return dict;
  }

  const std::shared_ptr<formats::TensorReader>& ReaderAt(Place place) const {
    return reader_of_.at(place.tensor());
  }

  // The piece whose dtype all get: the first of a binary format, or else the widest with elements.
  Place DTypeModel(const Places& places) const {
    return std::ranges::max(places, {}, [&](Place place) {
      if (!shards_[place.shard].is_json) return 5;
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
      return Fault(place, "is a scalar, which has no dim 0 to join the files along as --concat ",
                   "does; --stack joins them along a new one");
    }
    if (std::ranges::equal(std::span(own).subspan(1), std::span(expected).subspan(1))) {
      return absl::OkStatus();
    }
    return Fault(place, "shape ", FormatShape(own), " cannot be joined along dim 0 to ",
                 FormatShape(expected), " in ", FileOf(first));
  }

  absl::StatusOr<std::shared_ptr<formats::TensorReader>> PieceAt(Place place, Place model) const {
    const DType own = place.tensor()->dtype;
    const DType dtype = model.tensor()->dtype;
    if (own != dtype && !shards_[place.shard].is_json) {
      return Fault(place, "is ", DTypeName(own), ", but ", DTypeName(dtype), " in ", FileOf(model));
    }
    absl::StatusOr<std::shared_ptr<formats::TensorReader>> piece =
        ConvertExactly(ReaderAt(place), dtype);
    if (!piece.ok()) {
      return Fault(place, piece.status().message(), ", and that is the dtype in ", FileOf(model));
    }
    if (joining_ == Joining::kStack) return std::make_shared<OneRow>(*piece);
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
    std::vector<std::shared_ptr<formats::TensorReader>> pieces;
    int64_t rows = 0;
    for (const Place place : places) {
      TDREDUCE_RETURN_IF_ERROR(CheckShape(place, first));
      TDREDUCE_ASSIGN_OR_RETURN(pieces.emplace_back(), PieceAt(place, model));
      same_shapes_ &= pieces.back()->shape() == pieces.front()->shape();
      if (__builtin_add_overflow(rows, pieces.back()->shape()[0], &rows)) {
        return Fault(place, "too many rows");
      }
    }
    Tensor joined{pieces.front()->dtype(), pieces.front()->shape()};
    joined.shape[0] = rows;
    readers_.push_back(std::make_shared<Joined>(joined.shape, std::move(pieces)));
    return joined;
  }

  const std::vector<Shard>& shards_;
  const Joining joining_;
  std::map<const Tensor*, std::shared_ptr<formats::TensorReader>> reader_of_;
  std::deque<KeyPath> paths_ = {KeyPath()};  // What places point at. The first is the root's.
  std::vector<std::shared_ptr<formats::TensorReader>> readers_;
  Places shared_;  // The first piece of each tensor that is joined.
  Places lone_;    // The first tensor that is in one shard only.
  bool same_shapes_ = true;
};

}  // namespace

absl::StatusOr<JoinedShards> JoinShards(const std::vector<Shard>& shards, Joining joining) {
  if (shards.size() == 1 && joining != Joining::kStack) return JoinedShards{shards.front().value};
  return Joiner(shards, joining).Join();
}

}  // namespace tdreduce::cli
