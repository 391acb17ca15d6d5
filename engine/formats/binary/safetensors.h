#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/binary/stored_array.h"
#include "engine/formats/reading.h"

// Hugging Face's checkpoint format: a length, a JSON header, then the elements of every tensor.
namespace tdreduce::formats {

// Whether `bytes` begin with a plausible header length and a JSON object.
bool LooksLikeSafetensors(std::string_view bytes);

struct SafetensorsHeader {
  struct Member {
    std::string name;
    absl::StatusOr<StoredArray> array;
  };
  std::vector<Member> members;
  Metadata metadata;
};

// Checks that the members cover the data without gaps or overlaps. The result's memory is counted
// on `loan`, but the metadata's stays on `budget`, since it outlives the header.
absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(Bytes& file, Budget& budget,
                                                        Budget::Loan& loan);

absl::StatusOr<std::shared_ptr<TensorReader>> OpenMember(const std::shared_ptr<Bytes>& file,
                                                         const SafetensorsHeader::Member& member,
                                                         const OpenOptions& options);

// Appends the wanted members to a flat dict.
absl::Status AddMembers(const std::shared_ptr<Bytes>& file, const SafetensorsHeader& header,
                        const KeyFilter& wanted, LazyValue& dict, const OpenOptions& options);

absl::StatusOr<Placement> PlaceSafetensors(std::span<const NamedLeaf> leaves,
                                           const Metadata& metadata);
absl::Status WriteSafetensors(std::span<const NamedLeaf> leaves, std::ostream& out);

}  // namespace tdreduce::formats
