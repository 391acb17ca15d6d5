#include "client/cli/input/input.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <set>

#include "engine/formats/conversion.h"
#include "client/cli/input/files.h"
#include "engine/formats/dataset/row_labels.h"
#include "engine/formats/dataset/selection.h"
#include "engine/formats/dataset/shards.h"
#include "client/cli/output/table.h"
#include "engine/formats/formats.h"
#include "engine/formats/json.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::cli {
namespace {

void SetBatchSize(TensorDict& dict, const Shape& batch_size) {
  dict.batch_size = batch_size;
  for (Entry& entry : dict.entries) {
    if (auto* nested = std::get_if<TensorDict>(&entry.value)) SetBatchSize(*nested, batch_size);
  }
}

// Takes the batch size from the first leaf.
absl::Status SetBatchDims(Value& value, int batch_dims) {
  auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return Invalid("holds one tensor; --batch-dims is for files with keys");
  const std::vector<formats::NamedLeaf> leaves = formats::Flatten(value);
  if (leaves.empty()) return Invalid("has no tensor to take the batch size from");
  const Shape& shape = leaves.front().tensor->shape;
  if (std::ssize(shape) < batch_dims) {
    return Invalid("key ", Quote(leaves.front().name), ": shape ", FormatShape(shape),
                   " has too few dims for --batch-dims ", batch_dims);
  }
  SetBatchSize(*dict, Shape(shape.begin(), shape.begin() + batch_dims));
  return ValidateValue(value);
}

enum class Role : uint8_t { kNumbers, kMask, kIndex };

// JSON has one kind of number, so 1.0 serves in a mask or an index as 1 does.
void ConvertOperand(Shard& shard, Role role) {
  if (role == Role::kNumbers) return;
  for (std::shared_ptr<formats::TensorReader>& reader : shard.value.readers) {
    if (shard.is_json && IsFloat(reader->dtype())) {
      reader = ConvertExactly(reader, DType::kInt64).value_or(reader);
    }
    if (role == Role::kMask && reader->dtype() != DType::kBool && !IsFloat(reader->dtype())) {
      reader = IntegersAsMask(reader);
    }
  }
  UpdateDTypes(shard.value);
}

// Says where its errors come from, and keeps them apart from the server's.
class Located final : public formats::TensorReader {
 public:
  Located(std::shared_ptr<formats::TensorReader> reader, std::string place)
      : TensorReader(reader->dtype(), reader->shape()),
        reader_(std::move(reader)),
        place_(std::move(place)) {}

  absl::Status Read(const Box& box, char* out) override {
    const absl::Status status = reader_->Read(box, out);
    return status.ok() ? status : Within(place_, absl::DataLossError(status.message()));
  }
  const void* Find(const Box& box) override { return reader_->Find(box); }

 private:
  const std::shared_ptr<formats::TensorReader> reader_;
  const std::string place_;
};

absl::StatusOr<Shard> OpenShard(const InputFile& file, const formats::KeyFilter& wanted,
                                const formats::TableOptions& tables, Role role) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file.bytes->Text(0, formats::kTellingBytes));
  if (IsPartialName(file.name)) return Invalid("is a partial result, which only merge takes");
  const formats::Format& format = formats::DetectFormat(start, file.name);
  Shard shard{.name = file.name, .is_json = format.is_text};
  formats::LazyValue& value = shard.value;
  TDREDUCE_ASSIGN_OR_RETURN(value,
                            formats::Open(format, file.bytes, {wanted, tables, shard.labels}));
  ConvertOperand(shard, role);
  auto reader = value.readers.begin();
  for (const KeyPath& path : formats::LeafPaths(value.layout)) {
    *reader = std::make_shared<Located>(*reader,
                                        file.name + (path.empty() ? "" : ": " + FormatPath(path)));
    ++reader;
  }
  return shard;
}

absl::StatusOr<std::vector<Shard>> OpenShards(const std::vector<InputFile>& files,
                                              const formats::KeyFilter& wanted,
                                              const formats::TableOptions& tables, Role role) {
  std::vector<Shard> shards;
  for (const InputFile& file : files) {
    absl::StatusOr<Shard> shard = OpenShard(file, wanted, tables, role);
    if (!shard.ok()) return Within(file.name, shard.status());
    shards.push_back(*std::move(shard));
  }
  return shards;
}

std::string NameOf(const std::vector<InputFile>& files) {
  return files.size() == 1 ? files.front().name
                           : absl::StrCat(files.front().name, " to ", files.back().name);
}

// The input as it is with one way to read JSON's objects.
struct Reading {
  Input input;
  std::string summary = {};  // Of how the shards were joined.
  bool has_labels = false;
};

absl::StatusOr<Labelled> OpenMain(const InputArguments& arguments, formats::Orient orient,
                                  Reading& reading) {
  const std::vector<InputFile>& files = reading.input.files;
  Selection selection(arguments);
  const auto wanted = [&](const KeyPath& path) { return selection.Wants(path); };
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Shard> shards,
                            OpenShards(files, wanted, {orient}, Role::kNumbers));
  if (const absl::Status status = selection.CheckAllUsed(); !status.ok()) {
    return Within(NameOf(files), status);
  }
  TDREDUCE_ASSIGN_OR_RETURN(Labelled joined,
                            JoinLabelled(shards, arguments.joining, reading.summary));
  reading.input.is_json = std::ranges::all_of(shards, &Shard::is_json);
  if (!arguments.batch_dims) return joined;
  // Tensors whose lengths differ within a file could still add up to the same.
  for (Shard shard : shards) {
    const bool has_no_rows = std::ranges::all_of(
        shard.value.readers, [](const auto& reader) { return reader->shape() == Shape{0}; });
    if (has_no_rows || arguments.joining == Joining::kStack) continue;
    const absl::Status status = SetBatchDims(shard.value.layout, *arguments.batch_dims);
    if (!status.ok()) return Within(shard.name, status);
  }
  const absl::Status status = SetBatchDims(joined.value.layout, *arguments.batch_dims);
  if (!status.ok()) return Within(NameOf(files), status);
  return joined;
}

bool IsDetected(formats::Orient orient) {
  return orient == formats::Orient::kDetect || orient == formats::Orient::kDetectOrKeys;
}

// Whether a path leads to a tensor or a dict of the value.
formats::KeyFilter IsKeyOf(const Value& value) {
  std::set<KeyPath> paths;
  for (KeyPath& path : formats::LeafPaths(value)) {
    for (; !path.empty(); path.pop_back()) paths.insert(path);
  }
  return [paths = std::move(paths)](const KeyPath& path) { return paths.contains(path); };
}

// `files` are the operand's own, or else the input's.
absl::StatusOr<Labelled> OpenOperand(const InputArguments& arguments, formats::Orient orient,
                                     const char* option, const OperandArguments& at,
                                     const std::vector<InputFile>& files, const Value& input) {
  // A whole file follows the input's keys, so it is selected and read alike.
  Selection selection(arguments);
  const auto wanted = [&](const KeyPath& path) {
    return at.key ? formats::DottedName(path) == *at.key : selection.Wants(path);
  };
  const formats::TableOptions tables{orient,
                                     !at.key && IsDetected(orient) ? IsKeyOf(input) : nullptr};
  const Role role = &at == &arguments.mask    ? Role::kMask
                    : &at == &arguments.index ? Role::kIndex
                                              : Role::kNumbers;
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Shard> shards,
                            OpenShards(files, wanted, tables, role));
  std::string summary;
  TDREDUCE_ASSIGN_OR_RETURN(
      Labelled joined, JoinLabelled(shards, at.file ? Joining::kAuto : arguments.joining, summary));
  if (!at.key) return joined;
  const std::vector<formats::NamedLeaf> leaves = formats::Flatten(joined.value.layout);
  if (leaves.size() > 1) return Invalid(NameOf(files), ": two tensors are named ", Quote(*at.key));
  if (leaves.empty() || leaves.front().name != *at.key) {
    return absl::NotFoundError(absl::StrCat(NameOf(files), ": no tensor is named ", Quote(*at.key),
                                            "; ", option, " takes a key, and ", option,
                                            "-file a file"));
  }
  Labelled operand{.value = {*leaves.front().tensor, joined.value.readers}, .dim = joined.dim};
  if (!joined.labels.empty()) operand.labels[{}] = joined.labels.begin()->second;
  return operand;
}

struct OperandSlot {
  const char* option;
  OperandArguments InputArguments::*at;
  std::optional<formats::LazyValue> Input::*value;
};

constexpr OperandSlot kOperandSlots[] = {{"--mask", &InputArguments::mask, &Input::mask},
                                         {"--weights", &InputArguments::weights, &Input::weights},
                                         {"--src", &InputArguments::src, &Input::src},
                                         {"--index", &InputArguments::index, &Input::index}};

using OperandFiles = std::map<std::string, InputFile>;  // By their paths.

absl::StatusOr<Reading> ReadAs(formats::Orient orient, const InputArguments& arguments,
                               const std::vector<InputFile>& shards,
                               const OperandFiles& operand_files) {
  Reading reading{.input = {.files = shards}};
  Input& input = reading.input;
  // The rows of `model` set the order of the operands'.
  TDREDUCE_ASSIGN_OR_RETURN(Labelled model, OpenMain(arguments, orient, reading));
  input.value = model.value;
  reading.has_labels = !model.labels.empty();
  for (const OperandSlot& slot : kOperandSlots) {
    const OperandArguments& at = arguments.*slot.at;
    if (!at.given()) continue;
    const std::vector<InputFile> files =
        at.file ? std::vector{input.files.emplace_back(operand_files.at(*at.file))} : shards;
    TDREDUCE_ASSIGN_OR_RETURN(Labelled operand, OpenOperand(arguments, orient, slot.option, at,
                                                            files, input.value.layout));
    // A scatter's index has a row for each of the src, not of the input.
    const bool is_src = slot.value == &Input::src;
    if (const absl::Status status = is_src ? absl::OkStatus() : AlignOperand(model, operand);
        !status.ok()) {
      return Within(NameOf(files), Within(slot.option, status));
    }
    input.*slot.value = operand.value;
    if (is_src || model.labels.empty()) model = std::move(operand);
  }
  if (input.index && !std::holds_alternative<Tensor>(input.index->layout)) {
    return Invalid(arguments.index.file.value_or(""), ": has keys; name one with --index");
  }
  return reading;
}

// Whether each single number of the files gets a single number from the operand.
bool SuitsScalars(const formats::LazyValue& value, Joining joining,
                  const std::optional<formats::LazyValue>& operand) {
  if (!operand) return true;
  std::set<KeyPath> scalars;
  auto reader = operand->readers.begin();
  for (KeyPath& path : formats::LeafPaths(operand->layout)) {
    if ((*reader++)->shape().empty()) scalars.insert(std::move(path));
  }
  reader = value.readers.begin();
  for (KeyPath& path : formats::LeafPaths(value.layout)) {
    if (std::ssize((*reader++)->shape()) > (joining == Joining::kStack ? 1 : 0)) continue;
    while (!path.empty() && !scalars.contains(path)) path.pop_back();
    if (!scalars.contains(path)) return false;
  }
  return true;
}

// What looks like rows is read as keys if the command has a use for them: it names one, or it
// combines tensors.
absl::StatusOr<Reading> ChooseReading(const InputArguments& arguments,
                                      const std::vector<InputFile>& shards,
                                      const OperandFiles& operand_files) {
  absl::StatusOr<Reading> rows = ReadAs(arguments.orient, arguments, shards, operand_files);
  const bool combines = arguments.combining != Combining::kNothing;
  const bool may_mean_keys =
      rows.ok() ? combines && rows->has_labels : combines || absl::IsNotFound(rows.status());
  if (!IsDetected(arguments.orient) || !may_mean_keys) return rows;
  absl::StatusOr<Reading> keys = ReadAs(formats::Orient::kKeys, arguments, shards, operand_files);
  const bool keys_serve = keys.ok() &&
                          SuitsScalars(keys->input.value, arguments.joining, keys->input.mask) &&
                          SuitsScalars(keys->input.value, arguments.joining, keys->input.weights);
  // The groups must not change with the size of the file.
  const bool in_doubt = keys_serve ? arguments.combining == Combining::kElementwise
                                   : arguments.combining == Combining::kGroups &&
                                         keys.status().code() == TooLarge("").code();
  if (rows.ok() && in_doubt) {
    return Invalid(NameOf(shards), ": may be a table; to combine its columns say --orient columns ",
                   "if they are the outer keys or --orient index if they are the inner ones, and ",
                   "to combine its single numbers say --orient keys");
  }
  return keys_serve ? keys : rows;
}

}  // namespace

absl::StatusOr<std::vector<InputFile>> OpenFiles(const std::vector<std::string>& paths) {
  if (paths.empty()) {
    if (isatty(STDIN_FILENO) == 0) return OpenFiles({"-"});
    return Invalid("no FILE is named and nothing is piped in; use - to type the input");
  }
  std::vector<InputFile> files;
  for (const std::string& path : paths) {
    const bool piped = path == "-";
    const std::string name = piped ? "standard input" : path;
    const absl::StatusOr<std::shared_ptr<formats::Bytes>> bytes =
        piped ? OpenStandardInput() : OpenFile(path);
    if (!bytes.ok()) return Within(name, bytes.status());
    files.push_back({name, *bytes});
  }
  return files;
}

absl::Status CheckUnchanged(const std::vector<InputFile>& files) {
  for (const auto& [name, bytes] : files) {
    const absl::Status status = bytes->CheckUnchanged();
    if (!status.ok()) return Within(name, absl::DataLossError(status.message()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Input> OpenInput(const InputArguments& arguments) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<InputFile> shards, OpenFiles(arguments.files));
  OperandFiles operand_files;
  for (const OperandSlot& slot : kOperandSlots) {
    const std::optional<std::string>& path = (arguments.*slot.at).file;
    if (!path || operand_files.contains(*path)) continue;
    const absl::StatusOr<std::shared_ptr<formats::Bytes>> bytes = OpenFile(*path);
    if (!bytes.ok()) return Within(*path, bytes.status());
    operand_files[*path] = {*path, *bytes};
  }
  TDREDUCE_ASSIGN_OR_RETURN(Reading reading, ChooseReading(arguments, shards, operand_files));
  if (!reading.summary.empty()) std::cerr << Printable(reading.summary) << '\n';
  return std::move(reading.input);
}

}  // namespace tdreduce::cli
