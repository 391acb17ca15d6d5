#include "engine/formats/binary/checkpoint.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "engine/formats/binary/safetensors.h"
#include "engine/formats/foreign.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

absl::Status AddShard(const std::string& folder, const std::string& name, const KeyFilter& wanted,
                      LazyValue& dict, const OpenOptions& options) {
  const absl::Status status = [&]() -> absl::Status {
    if (!name.ends_with(".safetensors"))
      return RefusePickle("no safetensors file, but likely a pickle");
    TDREDUCE_ASSIGN_OR_RETURN(const auto file, options.files.OpenRegular(PathIn(folder, name)));
    TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file->Text(0, kTellingBytes));
    if (!LooksLikeSafetensors(start)) {
      TDREDUCE_RETURN_IF_ERROR(CheckNotForeign(*file, PathIn(folder, name)));
    }
    Budget::Loan loan(options.budget());
    TDREDUCE_ASSIGN_OR_RETURN(SafetensorsHeader header,
                              ReadSafetensorsHeader(*file, options.budget(), loan));
    options.findings.metadata.merge(header.metadata);
    return AddMembers(file, header, wanted, dict, options);
  }();
  return status.ok() ? status : Within(Quote(name), status);
}

// A name such as model-00001-of-00004.safetensors says how many files there are. With fewer, as
// after a download that stopped, results would silently cover only part of the model.
absl::Status CheckAllAreThere(std::span<const std::string> names) {
  std::map<int64_t, int64_t> count_of_total;
  for (const std::string& name : names) {
    const size_t at = name.rfind("-of-");
    int64_t total = 0;
    if (at != name.npos) std::from_chars(name.data() + at + 4, name.data() + name.size(), total);
    ++count_of_total[total];
  }
  for (const auto& [total, count] : count_of_total) {
    if (count < total) return Invalid("has only ", count, " of the checkpoint's ", total, " files");
  }
  return absl::OkStatus();
}

}  // namespace

bool IsCheckpointIndex(JsonView index) {
  const std::vector<JsonView> places = index["weight_map"].members();
  return !places.empty() &&
         std::ranges::all_of(places, [](JsonView place) { return !place.text().empty(); });
}

absl::StatusOr<LazyValue> OpenIndexedCheckpoint(const std::string& folder, JsonView index,
                                                const OpenOptions& options) {
  std::set<std::string_view> indexed;
  std::map<std::string, std::set<std::string_view>> awaited;  // The wanted keys of each file.
  for (const JsonView place : index["weight_map"].members()) {
    const std::string name(place.text());
    TDREDUCE_RETURN_IF_ERROR(CheckLeadsInside(name));
    indexed.insert(place.key());
    if (options.wanted({std::string(place.key())})) awaited[name].insert(place.key());
  }
  LazyValue dict{Value(std::in_place_type<TensorDict>)};
  for (auto& [name, keys] : awaited) {
    // As in transformers, a tensor that the index has forgotten still counts.
    const auto wanted = [&, &keys = keys](const KeyPath& path) {
      return keys.erase(path.front()) > 0 ||
             (!indexed.contains(path.front()) && options.wanted(path));
    };
    TDREDUCE_RETURN_IF_ERROR(AddShard(folder, name, wanted, dict, options));
    if (keys.empty()) continue;
    return Invalid(Quote(name), ": lacks key ", Quote(*keys.begin()),
                   ", which the index puts there");
  }
  return dict;
}

absl::StatusOr<LazyValue> OpenCheckpoint(const std::string& folder,
                                         std::span<const std::string> names,
                                         const OpenOptions& options) {
  TDREDUCE_RETURN_IF_ERROR(CheckAllAreThere(names));
  LazyValue dict{Value(std::in_place_type<TensorDict>)};
  const std::vector<Entry>& entries = std::get<TensorDict>(dict.layout).entries;
  std::map<std::string, const std::string*> file_of;
  for (const std::string& name : names) {
    TDREDUCE_RETURN_IF_ERROR(AddShard(folder, name, options.wanted, dict, options));
    for (size_t i = file_of.size(); i < entries.size(); ++i) {
      const auto [known, is_new] = file_of.try_emplace(entries[i].key, &name);
      if (is_new) continue;
      return Invalid("is no single checkpoint: ", Quote(*known->second), " and ", Quote(name),
                     " both have key ", Quote(entries[i].key), "; name one file, or several with ",
                     options.names.stack, " or ", options.names.concat);
    }
  }
  return dict;
}

}  // namespace tdreduce::formats
