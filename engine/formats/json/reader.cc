#include "engine/formats/json/reader.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "engine/formats/json/frames.h"
#include "engine/formats/json/tables.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

// Reads all the values that have one key path together, level by level. A level of lists adds a dim
// and a level of objects adds a key, so objects with the same keys in a list are stacked.
class ValueReader {
 public:
  ValueReader(JsonDocument& document, const OpenOptions& options, Owners& owners)
      : document_(document), options_(options), wanted_(options.wanted), owners_(owners) {}

  absl::StatusOr<Value> ReadRoot() {
    if (options_.tables.orient != Orient::kKeys) {
      TDREDUCE_ASSIGN_OR_RETURN(frame_labels_, MakeFrameColumns(document_));
    }
    if (!frame_labels_) table_errors_ = MakeRowsLists(document_, options_.tables, options_.names);
    TDREDUCE_ASSIGN_OR_RETURN(std::optional<Value> root, Read({document_.root()}, {}, nullptr));
    return root ? *std::move(root) : Value(std::in_place_type<TensorDict>);
  }

 private:
  using Node = JsonDocument::Node;
  using Kind = JsonDocument::Kind;
  using Cells = std::vector<Node>;                      // One for each position of a shape.
  using Wanted = absl::StatusOr<std::optional<Value>>;  // Nothing if it is left out.

  using SharedLabels = std::shared_ptr<const Labels>;  // Of dim 0. Null if it has none.

  Wanted Read(Cells cells, Shape shape, SharedLabels labels) {
    if (const auto error = table_errors_.find(cells.front());
        error != table_errors_.end() && !OnlyCellsAreWanted(cells.front())) {
      return Refuse(cells, error->first, error->second);
    }
    while (!cells.empty()) {
      const std::string_view form = FormOf(cells.front());
      for (int64_t i = 1; i < std::ssize(cells); ++i) {
        if (FormOf(cells[i]) == form) continue;
        return Refuse(cells, cells[i],
                      Unsupported("the list is ragged: item ", Position(shape, i), " is ",
                                  std::string(FormOf(cells[i])), ", where item ",
                                  Position(shape, 0), " is ", std::string(form)));
      }
      if (document_.kind(cells.front()) == Kind::kObject) return ReadDict(cells, shape, labels);
      if (document_.IsScalar(cells.front())) break;
      if (std::ssize(shape) == kMaxRank) {
        return Refuse(cells, cells.front(), TooLarge("has over ", kMaxRank, " dims"));
      }
      Cells items;
      int64_t length = 0;
      for (int64_t i = 0; i < std::ssize(cells); ++i) {
        document_.AppendChildren(cells[i], items);
        const int64_t own = std::ssize(items) - i * length;
        if (i == 0) length = own;
        if (own == length) continue;
        return Refuse(cells, cells[i],
                      Unsupported("the list is ragged: item ", Position(shape, i), " has length ",
                                  own, ", where others have ", length));
      }
      if (shape.empty()) {
        TDREDUCE_ASSIGN_OR_RETURN(labels, LabelsOf(items));
      }
      shape.push_back(length);
      cells = std::move(items);
    }
    if (!IsWanted()) return std::nullopt;
    TDREDUCE_ASSIGN_OR_RETURN(std::optional<Value> tensor, ReadTensor(cells, shape));
    if (tensor && labels) options_.findings.labels[path_] = labels;
    return tensor;
  }

  absl::StatusOr<SharedLabels> LabelsOf(const Cells& rows) {
    if (frame_labels_)
      return latest_labels_ || frame_labels_->empty() ? latest_labels_ : Share(*frame_labels_);
    if (rows.empty() || !document_.IsMember(rows.front())) return nullptr;
    Labels labels;
    labels.reserve(rows.size());
    for (const Node row : rows) labels.emplace_back(document_.key(row));
    return latest_labels_ && *latest_labels_ == labels ? latest_labels_ : Share(std::move(labels));
  }

  // Makes these the latest labels. The budget also covers the copies and maps of them that joining
  // and aligning make.
  absl::StatusOr<SharedLabels> Share(Labels labels) {
    int64_t bytes = 0;
    for (const std::string& label : labels) bytes += 256 + 4 * std::ssize(label);
    TDREDUCE_RETURN_IF_ERROR(options_.budget().Keep(bytes));
    return latest_labels_ = std::make_shared<const Labels>(std::move(labels));
  }

  // Whether the selection reaches only below the object's members. A caller who names a cell by
  // both its keys has said that the object is no table.
  bool OnlyCellsAreWanted(Node node) {
    return document_.kind(node) == Kind::kObject && (path_.empty() || !wanted_(path_)) &&
           std::ranges::none_of(document_.Children(node), [&](Node member) {
             KeyPath path = path_;
             path.emplace_back(document_.key(member));
             return wanted_(path);
           });
  }

  Wanted ReadDict(const Cells& objects, const Shape& shape, const SharedLabels& labels) {
    struct Column {
      Cells cells;
      absl::Status error;
      Node culprit = 0;
      int64_t last = -1;  // The latest object that has the key.
    };
    const auto fail = [](Column& column, Node culprit, const absl::Status& error) {
      if (column.error.ok()) column.culprit = culprit;
      column.error.Update(error);
    };
    const auto check_reaches = [&](Column& column, int64_t end) {
      if (const int64_t gap = column.last + 1; gap < end && column.error.ok()) {
        fail(column, objects[gap],
             Unsupported("item ", Position(shape, gap),
                         " lacks this key, which others have; write null there"));
      }
    };
    std::vector<Column> columns;
    absl::flat_hash_map<std::string_view, size_t> column_of;
    for (int64_t i = 0; i < std::ssize(objects); ++i) {
      for (const Node member : document_.Children(objects[i])) {
        const auto [known, is_new] = column_of.try_emplace(document_.key(member), columns.size());
        Column& column = is_new ? columns.emplace_back() : columns[known->second];
        if (column.last == i) fail(column, member, Invalid("duplicate key"));
        check_reaches(column, i);
        column.cells.push_back(member);
        column.last = i;
      }
    }

    TensorDict dict;
    for (Column& column : columns) {
      check_reaches(column, std::ssize(objects));
      path_.emplace_back(document_.key(column.cells.front()));
      TDREDUCE_ASSIGN_OR_RETURN(std::optional<Value> value,
                                column.error.ok()
                                    ? Read(std::move(column.cells), shape, labels)
                                    : Refuse(column.cells, column.culprit, column.error));
      if (value) {
        TDREDUCE_RETURN_IF_ERROR(ReserveEntry(path_, shape.size(), options_.budget()));
        dict.entries.push_back({path_.back(), *std::move(value)});
        ++entries_;
      }
      if (entries_ + std::ssize(options_.findings.skipped) > kMaxEntries) {
        return TooLarge("there are over ", kMaxEntries, " keys");
      }
      path_.pop_back();
    }
    if (dict.entries.empty() && (!columns.empty() || !IsWanted())) return std::nullopt;
    return dict;
  }

  Wanted ReadTensor(const Cells& cells, const Shape& shape) {
    for (const Node cell : cells) {
      if (document_.kind(cell) != Kind::kText) continue;
      if (options_.as_keys && shape.size() == 1) return ReadTextKeys(cells);
      return Fail(cell, Unsupported("holds the text ", Quote(document_.text(cell)),
                                    "; write numbers without quotes and a missing one as null"));
    }
    Tensor tensor{CommonDType(cells), shape};
    // It may be converted twice: to suit its role, and then the other files.
    TDREDUCE_RETURN_IF_ERROR(
        options_.budget().Keep(3 * std::ssize(cells) * SizeOf(DType::kFloat64)));
    TDREDUCE_ASSIGN_OR_RETURN(char* const data, Allocate(tensor, owners_));
    for (int64_t i = 0; i < std::ssize(cells); ++i) {
      const Node cell = cells[i];
      if (tensor.dtype == DType::kFloat64) {
        const absl::StatusOr<double> value = AsDouble(cell);
        if (!value.ok()) return Fail(cell, value.status());
        StoreElement(tensor.dtype, data, i, *value);
      } else {
        StoreElement(tensor.dtype, data, i, static_cast<int64_t>(document_.bits(cell)));
      }
    }
    return tensor;
  }

  // Texts as rows of bytes that are padded with zeros. A null is the empty text.
  Wanted ReadTextKeys(const Cells& cells) {
    int64_t width = 1;
    for (const Node cell : cells) {
      if (document_.kind(cell) == Kind::kText) {
        width = std::max<int64_t>(width, std::ssize(document_.text(cell)));
      } else if (document_.kind(cell) != Kind::kFloat ||
                 !std::isnan(BitCastTo<double>(document_.bits(cell)))) {
        return Fail(cell, Unsupported("has numbers among its texts"));
      }
      if (width > kMaxTextKeyBytes) {
        return Fail(cell, Unsupported("has a text of over ", kMaxTextKeyBytes, " bytes"));
      }
    }
    Tensor tensor{DType::kUInt8, {std::ssize(cells), width}};
    TDREDUCE_RETURN_IF_ERROR(options_.budget().Keep(2 * tensor.bytes()));
    TDREDUCE_ASSIGN_OR_RETURN(char* row, Allocate(tensor, owners_));
    std::fill_n(row, tensor.bytes(), 0);
    for (const Node cell : cells) {
      if (document_.kind(cell) == Kind::kText) document_.text(cell).copy(row, width);
      row += width;
    }
    options_.findings.key_type = kTextKeys;
    return tensor;
  }

  DType CommonDType(const Cells& cells) const {
    unsigned kinds = 0;
    for (const Node cell : cells) kinds |= 1U << static_cast<unsigned>(document_.kind(cell));
    const auto has = [&](Kind kind) { return (kinds >> static_cast<unsigned>(kind) & 1) != 0; };
    if (cells.empty() || has(Kind::kFloat) || has(Kind::kInexact)) return DType::kFloat64;
    if (has(Kind::kOverInt64)) return has(Kind::kNegative) ? DType::kFloat64 : DType::kUInt64;
    return has(Kind::kNatural) || has(Kind::kNegative) ? DType::kInt64 : DType::kBool;
  }

  absl::StatusOr<double> AsDouble(Node number) const {
    const Kind kind = document_.kind(number);
    const uint64_t bits = document_.bits(number);
    if (kind == Kind::kFloat) return BitCastTo<double>(bits);
    const bool negative = kind == Kind::kNegative;
    const uint64_t magnitude = negative ? -bits : bits;
    const auto value = static_cast<double>(magnitude);
    if (kind != Kind::kInexact && value < 0x1p64 && static_cast<uint64_t>(value) == magnitude) {
      return negative ? -value : value;
    }
    const std::string digits = kind == Kind::kInexact
                                   ? document_.text(number)
                                   : absl::StrCat(negative ? "-" : "", magnitude);
    return Unsupported("the integer ", digits, " would be rounded: no integer dtype holds all the ",
                       "elements, as with a null or a float, so they would be float64");
  }

  // What cannot be read is an error only if something in it is wanted.
  Wanted Refuse(const Cells& cells, Node culprit, const absl::Status& error) {
    if (HoldWanted(cells)) return Fail(culprit, error);
    return std::nullopt;
  }

  Wanted Fail(Node culprit, const absl::Status& error) {
    if (path_.empty() || !absl::IsUnimplemented(error)) return At(culprit, error);
    TDREDUCE_RETURN_IF_ERROR(Skip(path_, error, options_));
    // Finding a line and column takes a pass over the text, so only keys that an error can name get
    // one.
    std::vector<Skipped>& skipped = options_.findings.skipped;
    if (skipped.size() <= kMaxNamedSkips) skipped.back().place = document_.Place(culprit);
    return std::nullopt;
  }

  bool HoldWanted(const Cells& cells) {
    bool has_leaf = cells.empty();
    for (const Node cell : cells) {
      const Cells children = document_.IsScalar(cell) ? Cells() : document_.Children(cell);
      has_leaf |= children.empty();
      if (document_.kind(cell) != Kind::kObject) {
        if (!children.empty() && HoldWanted(children)) return true;
        continue;
      }
      for (const Node member : children) {
        path_.emplace_back(document_.key(member));
        const bool wanted = HoldWanted({member});
        path_.pop_back();
        if (wanted) return true;
      }
    }
    return has_leaf && IsWanted();
  }

  bool IsWanted() const { return path_.empty() || wanted_(path_); }

  absl::Status At(Node node, const absl::Status& error) const {
    return Within(document_.Place(node), path_.empty() ? error : Within(FormatPath(path_), error));
  }

  std::string_view FormOf(Node node) const {
    if (document_.IsScalar(node)) return "a number";
    return document_.kind(node) == Kind::kList ? "a list" : "an object";
  }

  // Such as "[2][0]".
  static std::string Position(const Shape& shape, int64_t flat) {
    std::string text;
    for (size_t dim = shape.size(); dim-- > 0; flat /= shape[dim]) {
      text.insert(0, absl::StrCat("[", flat % shape[dim], "]"));
    }
    return text;
  }

  JsonDocument& document_;
  const OpenOptions& options_;
  const KeyFilter& wanted_;
  Owners& owners_;
  std::optional<Labels> frame_labels_;
  std::map<Node, absl::Status> table_errors_;
  SharedLabels latest_labels_;
  KeyPath path_;
  int64_t entries_ = 0;
};

}  // namespace

absl::StatusOr<LazyValue> ReadJson(JsonDocument& document, const OpenOptions& options) {
  const auto owners = std::make_shared<Owners>();
  TDREDUCE_ASSIGN_OR_RETURN(const Value value, ValueReader(document, options, *owners).ReadRoot());
  options.findings.is_text = true;
  return Lazy(value, owners);
}

}  // namespace tdreduce::formats
