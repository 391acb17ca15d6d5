#include "proto/codec/partials.h"

#include <string>
#include <utility>

#include "engine/support/status.h"
#include "proto/codec/checksum.h"
#include "proto/codec/reductions.h"

namespace tdreduce::codec {
namespace {

static_assert(static_cast<int>(kLastStateKind) == v1::StateKind_MAX);

// The tags and lengths around one message or string, and the memory that holds it.
constexpr int64_t kWireBytesPerPart = 8;
constexpr int64_t kMemoryBytesPerPart = 100;

void AddPart(int64_t bytes, WriteCost& cost) {
  cost.wire_bytes += kWireBytesPerPart + bytes;
  cost.memory_bytes += kMemoryBytesPerPart + 3 * (kWireBytesPerPart + bytes);
}

absl::StatusOr<PartialState> ReadState(const v1::PartialState& proto, ValueReader& reader) {
  if (proto.kind() == v1::STATE_KIND_UNSPECIFIED || !v1::StateKind_IsValid(proto.kind())) {
    return Invalid("the kind is not set, or not known");
  }
  PartialState state{proto.reduction(),
                     {proto.leaf().keys().begin(), proto.leaf().keys().end()},
                     static_cast<StateKind>(proto.kind())};
  state.tensors.reserve(proto.tensors_size());
  for (const v1::NamedTensor& named : proto.tensors()) {
    TDREDUCE_ASSIGN_OR_RETURN(Tensor tensor, reader.Read(named.tensor(), "a tensor"));
    state.tensors.push_back({named.name(), std::move(tensor)});
  }
  return state;
}

}  // namespace

void WritePartial(const Partial& partial, Form form, v1::Partial& proto, Payloads& payloads) {
  proto.set_version(partial.version);
  for (const Reduction& reduction : partial.reductions) {
    WriteReduction(reduction, *proto.add_reductions());
  }
  WriteValue(partial.input, form, *proto.mutable_input(), payloads);
  proto.set_weighted(partial.weighted);
  if (partial.segments) {
    WriteAxes(partial.segments->axis, *proto.mutable_segments()->mutable_axis());
    proto.mutable_segments()->set_num_segments(partial.segments->num_segments);
  }
  for (const PartialState& state : partial.states) {
    v1::PartialState& out = *proto.add_states();
    out.set_reduction(state.reduction);
    for (const std::string& key : state.leaf) out.mutable_leaf()->add_keys(key);
    out.set_kind(static_cast<v1::StateKind>(state.kind));
    for (const auto& [name, tensor] : state.tensors) {
      v1::NamedTensor& named = *out.add_tensors();
      named.set_name(name);
      WriteTensor(tensor, form, *named.mutable_tensor(), payloads);
    }
  }
  if (const std::optional<uint32_t> checksum = ChecksumOf(proto, partial)) {
    proto.set_checksum(*checksum);
  }
}

WriteCost CostOfWriting(const Partial& partial, Form form, bool with_elements) {
  WriteCost cost = CostOfWriting(partial.input, form, /*with_elements=*/false);
  v1::Partial head;
  for (const Reduction& reduction : partial.reductions) {
    WriteReduction(reduction, *head.add_reductions());
  }
  if (partial.segments) WriteAxes(partial.segments->axis, *head.mutable_segments()->mutable_axis());
  AddPart(static_cast<int64_t>(head.ByteSizeLong()) + 5 * kWireBytesPerPart, cost);
  cost.memory_bytes += static_cast<int64_t>(head.SpaceUsedLong());
  for (const PartialState& state : partial.states) {
    AddPart(std::ssize(state.reduction) + kWireBytesPerPart, cost);
    for (const std::string& key : state.leaf) AddPart(std::ssize(key), cost);
    for (const auto& [name, tensor] : state.tensors) {
      const WriteCost own = CostOfWriting(Value(tensor), form, with_elements);
      cost.wire_bytes += own.wire_bytes + std::ssize(name);
      cost.memory_bytes += own.memory_bytes + 3 * std::ssize(name);
    }
  }
  return cost;
}

absl::StatusOr<Partial> ReadPartial(const v1::Partial& proto, ValueReader& reader) {
  if (proto.version() != kPartialVersion) {
    return Invalid("the partial has the unknown version ", proto.version(), "; expected ",
                   kPartialVersion);
  }
  Partial partial{.weighted = proto.weighted()};
  TDREDUCE_ASSIGN_OR_RETURN(partial.reductions, ReadReductions(proto.reductions()));
  TDREDUCE_ASSIGN_OR_RETURN(partial.input, reader.ReadWithoutElements(proto.input(), "input"));
  if (proto.has_segments()) {
    partial.segments = {ReadAxes(proto.segments().axis(), PartialSegments().axis),
                        proto.segments().num_segments()};
  }
  partial.states.reserve(proto.states_size());
  for (const v1::PartialState& source : proto.states()) {
    absl::StatusOr<PartialState> state = ReadState(source, reader);
    if (!state.ok()) {
      return Within(absl::StrCat("states[", partial.states.size(), "]"), state.status());
    }
    partial.states.push_back(*std::move(state));
  }
  return partial;
}

absl::StatusOr<Partial> ReadCheckedPartial(const v1::Partial& proto, ValueReader& reader) {
  TDREDUCE_ASSIGN_OR_RETURN(Partial partial, ReadPartial(proto, reader));
  if (proto.has_checksum() &&
      ChecksumOf(proto, partial).value_or(proto.checksum()) != proto.checksum()) {
    return Invalid("the partial is damaged: its contents do not match its checksum");
  }
  return partial;
}

}  // namespace tdreduce::codec
