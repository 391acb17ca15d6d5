#include "server/handlers/file_inputs.h"

#include <utility>

#include "engine/formats/contents.h"
#include "engine/formats/conversion.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "proto/codec/values.h"

namespace tdreduce::server {
namespace {

using formats::Role;

// The different Files in one request. Opening each may mean listing folders and parsing headers.
constexpr size_t kMaxDatasets = 1024;
// The readers look for a cancellation at each key and before each read, and the call takes its
// turn there. These are the costs that it announces, in the scheduler's unit of elements touched.
constexpr double kWorkPerCheck = 1 << 10;
constexpr double kWorkPerReadByte = 0.125;

// Errors reach callers in every language, so they name the fields of Files.
constexpr formats::OptionNames kFieldNames = {.stack = "JOINING_STACK",
                                              .concat = "JOINING_CONCAT",
                                              .orient_columns = "ORIENT_COLUMNS",
                                              .orient_index = "ORIENT_INDEX",
                                              .orient_keys = "ORIENT_KEYS"};

static_assert(static_cast<int>(formats::Joining::kConcat) == v1::JOINING_CONCAT);
static_assert(static_cast<int>(formats::Joining::kStack) == v1::Joining_MAX);
static_assert(static_cast<int>(formats::Orient::kColumns) == v1::ORIENT_COLUMNS);
static_assert(static_cast<int>(formats::Orient::kIndex) == v1::ORIENT_INDEX);
static_assert(static_cast<int>(formats::Orient::kKeys) == v1::Orient_MAX);

KeyPath KeyOf(const v1::Files& files) { return {files.key().begin(), files.key().end()}; }

absl::Status CheckFields(const v1::Files& files) {
  if (files.paths().empty()) return Invalid("files has no paths");
  for (const std::string& path : files.paths()) {
    if (path.empty()) return Invalid("a path is empty; the data root itself is \".\"");
  }
  if (files.batch_dims() < 0 || files.batch_dims() > kMaxRank) {
    return Invalid("batch_dims is ", files.batch_dims(), "; expected 0 to ", kMaxRank);
  }
  if (!files.omitted_entries().empty() && !files.has_outline_checksum()) {
    return Invalid("omitted_entries needs outline_checksum");
  }
  return absl::OkStatus();
}

formats::DatasetOptions OptionsOf(const v1::Files& files) {
  formats::DatasetOptions options{.select = {files.select().begin(), files.select().end()},
                                  .exclude = {files.exclude().begin(), files.exclude().end()},
                                  .joining = static_cast<formats::Joining>(files.joining()),
                                  .orient = static_cast<formats::Orient>(files.orient()),
                                  .skip_unsupported = files.skip_unreadable(),
                                  .names = kFieldNames};
  if (files.as_keys()) options.role = Role::kKeys;
  if (files.has_batch_dims()) options.batch_dims = static_cast<int>(files.batch_dims());
  // Only the key is opened, so that the other entries need not be readable, nor fit to be joined.
  if (!files.key().empty() && options.select.empty() && !files.has_outline_checksum()) {
    options.select = {formats::DottedName(KeyOf(files))};
  }
  return options;
}

// Equal for Files that are opened alike.
std::string IdentityOf(const v1::Files& files, const formats::DatasetOptions& options) {
  v1::Files identity;
  *identity.mutable_paths() = files.paths();
  for (const std::string& pattern : options.select) identity.add_select(pattern);
  *identity.mutable_exclude() = files.exclude();
  if (options.key) identity.add_key(*options.key);
  identity.set_joining(files.joining());
  identity.set_orient(files.orient());
  if (options.batch_dims) identity.set_batch_dims(*options.batch_dims);
  identity.set_skip_unreadable(options.skip_unsupported);
  return identity.SerializeAsString();
}

void WidenFloats(formats::LazyValue& value) {
  for (std::shared_ptr<formats::TensorReader>& reader : value.readers) {
    const DType dtype = reader->dtype();
    if (IsFloat(dtype) && SizeOf(dtype) < 4) reader = formats::HalvesAsFloats(reader);
  }
  UpdateDTypes(value);
}

// Turns most errors of the readers, which have a code for each errno, into INVALID_ARGUMENT.
// Clients would take PERMISSION_DENIED for a refused token, and the log would take other codes for
// a fault of the server's and quote the path.
absl::Status AsBadInput(const absl::Status& error) {
  const bool is_kept = absl::IsResourceExhausted(error) || absl::IsDataLoss(error);
  return is_kept ? error : Invalid(error.message());
}

Role RoleOf(FileInputs::Use use) {
  switch (use) {
    case FileInputs::Use::kSource:
      return Role::kSource;
    case FileInputs::Use::kMask:
      return Role::kMask;
    case FileInputs::Use::kIndex:
      return Role::kIndex;
    case FileInputs::Use::kKeys:
      return Role::kKeys;
    case FileInputs::Use::kInput:
    case FileInputs::Use::kWeights:
      break;
  }
  return Role::kNumbers;
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileInputs>> FileInputs::Make(Call& call) {
  if (call.volume != nullptr) return std::unique_ptr<FileInputs>(new FileInputs(call));
  return absl::FailedPreconditionError(
      "this server reads no files, since it was started without --data_root");
}

FileInputs::FileInputs(Call& call)
    : call_(call),
      files_(call.volume, {.reserve = [this](int64_t bytes) { return Reserve(bytes); },
                           .release =
                               [this](int64_t bytes) {
                                 reserved_bytes_ -= bytes;
                                 call_.host.Release(bytes);
                               },
                           .check_cancelled = [this] { return TakeTurn(); },
                           .max_temporary_bytes = call.limits.max_temporary_bytes}) {}

FileInputs::~FileInputs() { call_.host.Release(reserved_bytes_); }

absl::Status FileInputs::TakeTurn() {
  const int64_t read_bytes = call_.record.read_bytes;
  const auto more = static_cast<double>(read_bytes - std::exchange(announced_bytes_, read_bytes));
  return call_.host.BeforeRun(kWorkPerCheck + kWorkPerReadByte * more);
}

absl::Status FileInputs::Reserve(int64_t bytes) {
  TDREDUCE_RETURN_IF_ERROR(call_.host.Reserve(bytes, Lifetime::kCall));
  reserved_bytes_ += bytes;
  return absl::OkStatus();
}

absl::StatusOr<Value> FileInputs::Open(const v1::Files& files, Use use) {
  TDREDUCE_RETURN_IF_ERROR(CheckFields(files));
  absl::StatusOr<formats::LazyValue> value = Select(files, use);
  if (!value.ok()) return Conclude(AsBadInput(value.status()));
  // A small request could otherwise name a large dataset many times over.
  TDREDUCE_RETURN_IF_ERROR(
      Reserve(codec::CostOfWriting(value->layout, codec::Form::kBytes, /*with_elements=*/false)
                  .memory_bytes));
  if (files.widen_floats()) WidenFloats(*value);
  auto reader = value->readers.begin();
  ForEachLeaf(value->layout, [&](Tensor& leaf) {
    leaf.data = reader->get();
    placed_.try_emplace(leaf.data, std::move(*reader++));
  });
  return std::move(value->layout);
}

absl::StatusOr<formats::LazyValue> FileInputs::Select(const v1::Files& files, Use use) {
  formats::DatasetOptions options = OptionsOf(files);
  if (files.has_outline_checksum()) {
    TDREDUCE_ASSIGN_OR_RETURN(Opened* const whole, OpenOnce(files, options));
    if (whole->outline.Checksum() != files.outline_checksum()) {
      return absl::DataLossError(absl::StrCat(
          whole->dataset.name, ": its keys, shapes or dtypes changed during the call"));
    }
  }
  if (!files.as_keys()) options.role = RoleOf(use);
  if (use != Use::kInput) {
    options.applies_to = input_;
    options.rows_of = rows_of_;
  }
  absl::StatusOr<Opened*> opened = absl::NotFoundError("");
  if (use != Use::kInput && !files.key().empty()) {
    // Opened as one tensor, its rows are aligned with the input's whatever its key.
    formats::DatasetOptions of_tensor = options;
    of_tensor.key = formats::DottedName(KeyOf(files));
    opened = OpenOnce(files, of_tensor);
  }
  const KeyPath key = opened.ok() ? KeyPath() : KeyOf(files);
  if (absl::IsNotFound(opened.status())) opened = OpenOnce(files, options);
  TDREDUCE_RETURN_IF_ERROR(opened.status());

  const formats::Dataset& dataset = (*opened)->dataset;
  if (use == Use::kInput && input_ == nullptr) input_ = &dataset;
  // The first dataset with labelled rows sets their order for the rest. A scatter's source always
  // does, since the index goes with it.
  if (use == Use::kSource || rows_of_ == nullptr || rows_of_->labels.empty()) rows_of_ = &dataset;
  const auto& omitted = files.omitted_entries();
  absl::StatusOr<formats::LazyValue> part =
      (*opened)->outline.Part(key, std::span(omitted.data(), omitted.size()));
  return part.ok() ? part : Within(dataset.name, part.status());
}

absl::StatusOr<FileInputs::Opened*> FileInputs::OpenOnce(const v1::Files& files,
                                                         const formats::DatasetOptions& options) {
  Identity identity(IdentityOf(files, options), options.role, options.rows_of != nullptr);
  if (const auto known = opened_.find(identity); known != opened_.end()) return known->second.get();
  if (opened_.size() == kMaxDatasets) {
    return TooLarge("over the limit of ", kMaxDatasets, " different Files in one request");
  }
  const std::vector<std::string> paths(files.paths().begin(), files.paths().end());
  TDREDUCE_ASSIGN_OR_RETURN(formats::Dataset dataset, OpenDataset(files_, paths, options));
  TDREDUCE_RETURN_IF_ERROR(Reserve(Outline::MemoryBytes(dataset.value.layout)));
  auto opened = std::make_unique<Opened>(std::move(dataset));
  return opened_.emplace(std::move(identity), std::move(opened)).first->second.get();
}

absl::StatusOr<FileInputs::Details> FileInputs::DetailsOf(const v1::Files& files) {
  TDREDUCE_ASSIGN_OR_RETURN(Opened* const opened, OpenOnce(files, OptionsOf(files)));
  return Details{opened->outline.Checksum(), opened->dataset.skipped, opened->dataset.key_type};
}

void FileInputs::Begin(core::Request& request, core::Source* peer) {
  peer_ = peer;
  int64_t peer_number = 0;
  core::ForEachTensor(request, [&](Tensor& tensor) {
    if (IsPlaceholder(tensor)) {
      origins_.push_back({.reader = placed_.at(std::exchange(tensor.data, nullptr)).get()});
    } else {
      origins_.push_back({.peer_number = peer_number++});
    }
  });
}

absl::Status FileInputs::Announce(std::span<const core::TensorBox> boxes) {
  std::vector<core::TensorBox> of_peer;
  for (const auto& [tensor, box] : boxes) {
    const Origin& origin = origins_[tensor];
    if (origin.reader == nullptr) of_peer.push_back({origin.peer_number, box});
  }
  if (of_peer.empty()) return absl::OkStatus();
  // Only `validate_only` lets a unary call leave elements out.
  if (peer_ == nullptr) return Invalid("an index that decides a shape needs its elements");
  return peer_->Announce(of_peer);
}

absl::Status FileInputs::Read(const core::TensorBox& box, std::byte* elements) {
  const Origin& origin = origins_[box.tensor];
  if (origin.reader == nullptr) return peer_->Read({origin.peer_number, box.box}, elements);
  return origin.reader->Read(box.box, reinterpret_cast<char*>(elements));
}

absl::Status FileInputs::Conclude(const absl::Status& outcome) {
  // Nothing more is read for a call that is no longer wanted, too large or stalled.
  TDREDUCE_RETURN_IF_ERROR(call_.cancellation.Check());
  if (absl::IsResourceExhausted(outcome) || absl::IsDeadlineExceeded(outcome)) return outcome;
  TDREDUCE_RETURN_IF_ERROR(files_.Verify());
  return outcome;
}

}  // namespace tdreduce::server
