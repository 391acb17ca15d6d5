#include "engine/formats/dataset.h"

#include <algorithm>
#include <set>

#include "engine/formats/conversion.h"
#include "engine/formats/dataset/folder.h"
#include "engine/formats/dataset/glob.h"
#include "engine/formats/dataset/keys.h"
#include "engine/formats/dataset/row_labels.h"
#include "engine/formats/dataset/selection.h"
#include "engine/formats/foreign.h"
#include "engine/formats/formats.h"
#include "engine/formats/limits.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::formats {
namespace {

void SetBatchSize(TensorDict& dict, const Shape& batch_size) {
  dict.batch_size = batch_size;
  if (!dict.dim_names.empty()) dict.dim_names.resize(batch_size.size());
  for (Entry& entry : dict.entries) {
    if (auto* nested = std::get_if<TensorDict>(&entry.value)) SetBatchSize(*nested, batch_size);
  }
}

// Takes the batch size from the first leaf.
absl::Status SetBatchDims(Value& value, int batch_dims, const char* option) {
  if (batch_dims < 0) return Invalid(option, " is ", batch_dims, "; expected 0 to ", kMaxRank);
  auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return Invalid("holds one tensor; ", option, " is for files with keys");
  const std::vector<NamedLeaf> leaves = Flatten(value);
  if (leaves.empty()) return Invalid("has no tensor to take the batch size from");
  const Shape& shape = leaves.front().tensor->shape;
  if (std::ssize(shape) < batch_dims) {
    return Invalid("key ", Quote(leaves.front().name), ": shape ", FormatShape(shape),
                   " has too few dims for ", option, " ", batch_dims);
  }
  SetBatchSize(*dict, Shape(shape.begin(), shape.begin() + batch_dims));
  return ValidateValue(value);
}

// JSON has one kind of number, so 1.0 serves in a mask or an index as 1 does.
void ConvertOperand(Shard& shard, Role role) {
  if (role == Role::kKeys) return EncodeKeys(shard);
  if (role != Role::kMask && role != Role::kIndex) return;
  for (std::shared_ptr<TensorReader>& reader : shard.value.readers) {
    if (shard.findings.is_text && IsFloat(reader->dtype())) {
      reader = ConvertExactly(reader, DType::kInt64).value_or(reader);
    }
    if (role == Role::kMask && reader->dtype() != DType::kBool && !IsFloat(reader->dtype())) {
      reader = IntegersAsMask(reader);
    }
  }
  UpdateDTypes(shard.value);
}

// Puts the file and the key into a reader's errors, and makes them DATA_LOSS, so that callers can
// tell them from the engine's.
class Located final : public TensorReader {
 public:
  Located(std::shared_ptr<TensorReader> reader, std::shared_ptr<const std::string> file,
          std::string key, std::shared_ptr<Budget> budget)
      : TensorReader(reader->dtype(), reader->shape()),
        reader_(std::move(reader)),
        file_(std::move(file)),
        key_(std::move(key)),
        budget_(std::move(budget)) {}

  absl::Status Read(const Box& box, char* out) override {
    const absl::Status status = reader_->Read(box, out);
    return status.ok() ? status : ReadError(*file_ + key_, status, *budget_);
  }
  const void* Find(const Box& box) override { return reader_->Find(box); }

 private:
  const std::shared_ptr<TensorReader> reader_;
  const std::shared_ptr<const std::string> file_;
  const std::string key_;
  const std::shared_ptr<Budget> budget_;
};

// Whether a path leads to a tensor or a dict of the value. It is cheap to copy.
KeyFilter IsKeyOf(const Value& value) {
  const auto paths = std::make_shared<std::set<KeyPath>>();
  for (KeyPath& path : LeafPaths(value)) {
    for (; !path.empty(); path.pop_back()) paths->insert(path);
  }
  return [paths](const KeyPath& path) { return paths->contains(path); };
}

class DatasetOpener {
 public:
  DatasetOpener(FileSet& files, const DatasetOptions& options)
      : files_(files), options_(options), selection_(options), tables_{options.orient} {
    // A whole file that serves as an operand is laid out like the input. So an object with one of
    // the input's keys is a dict, even if those keys look like row labels.
    if (options.applies_to != nullptr && !options.key && IsDetected(options.orient)) {
      tables_.is_key = IsKeyOf(options.applies_to->value.layout);
    }
  }

  absl::StatusOr<Dataset> Open(std::span<const std::string> patterns) {
    TDREDUCE_RETURN_IF_ERROR(Expand(patterns));
    absl::StatusOr<std::vector<Shard>> shards = OpenShards();
    while (selection_.PreferExactKeys()) shards = OpenShards();
    TDREDUCE_RETURN_IF_ERROR(shards.status());
    if (options_.applies_to == nullptr && !options_.key && !options_.allow_unmatched) {
      TDREDUCE_RETURN_IF_ERROR(Named(selection_.CheckAllUsed()));
    }
    if (!options_.skip_unsupported || options_.key)
      TDREDUCE_RETURN_IF_ERROR(RefuseSkipped(*shards));
    std::string key_type;
    if (options_.role == Role::kKeys) {
      TDREDUCE_ASSIGN_OR_RETURN(key_type, UniteKeys(*shards));
    }
    TDREDUCE_ASSIGN_OR_RETURN(Dataset dataset, JoinLabelled(*shards, options_, *files_.budget()));
    dataset.key_type = key_type;
    if (options_.role == Role::kKeys) TDREDUCE_RETURN_IF_ERROR(Named(CheckKeyShapes(dataset)));
    dataset.name = name_;
    dataset.unmatched = selection_.Unmatched();
    GatherFindings(*shards, dataset);
    if (options_.key) {
      TDREDUCE_RETURN_IF_ERROR(Named(TakeOnlyTensor(dataset)));
    } else if (options_.batch_dims) {
      TDREDUCE_RETURN_IF_ERROR(ApplyBatchDims(*options_.batch_dims, *shards, dataset));
    }
    const Dataset* const model = options_.rows_of ? options_.rows_of : options_.applies_to;
    if (model != nullptr && options_.role != Role::kSource) {
      const absl::Status status = AlignOperand(*model, dataset, *files_.budget());
      if (!status.ok()) return Named(Within(options_.names.operand, status));
    }
    return dataset;
  }

 private:
  absl::Status Named(const absl::Status& status) const {
    return status.ok() ? status : Within(name_, status);
  }

  absl::Status Expand(std::span<const std::string> patterns) {
    if (patterns.empty()) return Invalid("no file is named");
    for (const std::string& pattern : patterns) {
      if (std::ssize(pattern) > kMaxPathBytes) {
        return TooLarge("the path ", Quote(pattern), " has over ", kMaxPathBytes, " bytes");
      }
      const absl::StatusOr<std::vector<std::string>> found = ExpandPath(files_, pattern);
      if (!found.ok()) return Within(pattern, found.status());
      paths_.insert(paths_.end(), found->begin(), found->end());
      if (std::ssize(paths_) > kMaxFiles) return TooLarge("there are over ", kMaxFiles, " files");
    }
    name_ = paths_.size() == 1 ? paths_.front() : paths_.front() + " to " + paths_.back();
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Shard>> OpenShards() {
    std::vector<Shard> shards;
    for (const std::string& path : paths_) {
      const absl::Status status = OpenShard(shards.emplace_back(Shard{.name = path}));
      if (!status.ok()) return Within(path, status);
    }
    return shards;
  }

  absl::Status OpenShard(Shard& shard) {
    Budget& budget = *files_.budget();
    TDREDUCE_RETURN_IF_ERROR(budget.CheckCancelled());
    TDREDUCE_RETURN_IF_ERROR(budget.Keep(1536 + 4 * std::ssize(shard.name)));
    // Matching keys can be most of the work, so it checks for cancellation too. A filter cannot
    // fail, but the budget keeps the error, and OpenDataset returns it.
    const auto wanted = [&](const KeyPath& path) {
      return budget.CheckCancelled().ok() && selection_.Wants(path);
    };
    const OpenOptions options{files_,
                              shard.findings,
                              shard.name,
                              wanted,
                              tables_,
                              options_.names,
                              options_.role == Role::kKeys};
    TDREDUCE_ASSIGN_OR_RETURN(const FileKind kind, files_.KindOf(shard.name));
    if (kind == FileKind::kFolder) {
      TDREDUCE_ASSIGN_OR_RETURN(shard.value, OpenFolder(options));
    } else {
      TDREDUCE_ASSIGN_OR_RETURN(const std::shared_ptr<Bytes> file, files_.Open(shard.name));
      TDREDUCE_ASSIGN_OR_RETURN(shard.value,
                                formats::Open(DetectFormat(*file, shard.name), file, options));
    }
    ConvertOperand(shard, options_.role);
    const auto name = std::make_shared<const std::string>(shard.name);
    auto reader = shard.value.readers.begin();
    for (const KeyPath& path : LeafPaths(shard.value.layout)) {
      *reader = std::make_shared<Located>(
          *reader, name, path.empty() ? "" : ": " + FormatPath(path), files_.budget());
      ++reader;
    }
    return absl::OkStatus();
  }

  absl::Status RefuseSkipped(const std::vector<Shard>& shards) const {
    constexpr size_t kLongMessageBytes = 3000;  // gRPC's trailers hold 8 KiB.
    std::set<KeyPath> keys;
    size_t named = 0;
    std::string message;
    std::string flags;
    for (const Shard& shard : shards) {
      std::string file = shard.name + ": ";
      for (const auto& [path, reason, place, is_error] : shard.findings.skipped) {
        if (!(is_error || options_.key) || !keys.insert(path).second) continue;
        if (named == kMaxNamedSkips || message.size() > kLongMessageBytes) continue;
        absl::StrAppend(&message, ++named > 1 ? ". " : "", std::exchange(file, ""), place,
                        place.empty() ? "" : ": ", FormatPath(path), ": ", reason);
        absl::StrAppend(&flags, " ", options_.names.exclude, " ", ShellWord(DottedName(path)));
      }
    }
    if (keys.empty()) return absl::OkStatus();
    if (options_.key) return Invalid(message);
    if (keys.size() > named) {
      absl::StrAppend(&message, ". There are ", keys.size() - named, " more, which describe lists");
    }
    const bool has_flags = keys.size() == named && options_.names.exclude[0] == '-';
    return Invalid(message, ". To read the rest, ",
                   has_flags ? "add" + flags
                             : absl::StrCat("leave such keys out with ", options_.names.exclude));
  }

  static void GatherFindings(std::vector<Shard>& shards, Dataset& dataset) {
    std::set<KeyPath> listed;
    dataset.is_text = true;
    for (Shard& shard : shards) {
      dataset.is_text &= shard.findings.is_text;
      dataset.metadata.merge(shard.findings.metadata);
      for (Skipped& skipped : shard.findings.skipped) {
        if (listed.insert(skipped.path).second) dataset.skipped.push_back(std::move(skipped));
      }
    }
  }

  absl::Status TakeOnlyTensor(Dataset& dataset) const {
    const std::string key = options_.key.value_or("");
    const std::vector<NamedLeaf> leaves = Flatten(dataset.value.layout);
    if (leaves.size() > 1) return Invalid("two tensors are named ", Quote(key));
    if (leaves.empty() || leaves.front().name != key) {
      return absl::NotFoundError(absl::StrCat("no tensor is named ", Quote(key)));
    }
    dataset.value.layout = Tensor(*leaves.front().tensor);
    if (!dataset.labels.empty()) dataset.labels = {{KeyPath(), dataset.labels.begin()->second}};
    return absl::OkStatus();
  }

  absl::Status ApplyBatchDims(int dims, std::vector<Shard>& shards, Dataset& dataset) const {
    // Each file is checked by itself, since tensors whose lengths differ within the files could
    // still have one length once they are joined.
    for (Shard& shard : shards) {
      const bool has_no_rows = std::ranges::all_of(
          shard.value.readers, [](const auto& reader) { return reader->shape() == Shape{0}; });
      if (has_no_rows || options_.joining == Joining::kStack) continue;
      const absl::Status status = SetBatchDims(shard.value.layout, dims, options_.names.batch_dims);
      if (!status.ok()) return Within(shard.name, status);
    }
    return Named(SetBatchDims(dataset.value.layout, dims, options_.names.batch_dims));
  }

  FileSet& files_;
  const DatasetOptions& options_;
  Selection selection_;
  TableOptions tables_;
  std::vector<std::string> paths_;
  std::string name_;
};

}  // namespace

absl::StatusOr<Dataset> OpenDataset(FileSet& files, std::span<const std::string> paths,
                                    const DatasetOptions& options) {
  absl::StatusOr<Dataset> dataset = DatasetOpener(files, options).Open(paths);
  files.budget()->Trim();
  TDREDUCE_RETURN_IF_ERROR(files.budget()->TakeRefusal());
  if (!dataset.ok()) TDREDUCE_RETURN_IF_ERROR(files.CheckUnchanged());
  return dataset;
}

}  // namespace tdreduce::formats
