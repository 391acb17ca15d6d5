#include "engine/cuda/steps/command_list.h"

#include <algorithm>
#include <cstring>

#include "engine/cuda/annotations.h"
#include "engine/cuda/rounds.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::gpu {
namespace {

// Sizes stop growing here, far beyond any memory, so that no sum of them overflows.
constexpr int64_t kAbsurdBytes = int64_t{1} << 60;

}  // namespace

void CommandList::Begin(const Stage& stage) {
  stage_ = &stage;
  upload_offset_ = kept_bytes_;
  used_ = {.upload = kept_bytes_};
  host_bytes_ = 0;
  inputs_.assign(stage.inputs.size(), std::nullopt);
  copies_.release();
  fetched_.clear();
  fetches_.clear();
  uploads_.clear();
  launches_.clear();
  if (is_held_) SettleTensors();
}

void CommandList::CopyViews(PackedViews::Direction direction) {
  static const Stage* const no_steps = new Stage;
  Begin(*no_steps);
  AddLaunch("launch the copy kernel", views_.Tasks(direction, packed_views_, *this), LaunchCopy);
}

// Gives all the stage's tensors their places, before any table takes one.
void CommandList::SettleTensors() {
  std::byte* const temporaries = Scratch(program_.temporary_block_bytes);
  packed_views_ = Scratch(views_.bytes());
  const auto temporary = [&](int64_t offset) {
    return is_dry_run() ? nullptr : temporaries + offset;
  };
  addresses_ = {};
  for (const InputBuffer& input : stage_->inputs) {
    const std::byte*& address = addresses_.inputs.emplace_back();
    if (input.formula < 0) address = input.temporary < 0 ? Keep(input) : temporary(input.temporary);
  }
  kept_bytes_ = used_.upload;
  for (const OutputBuffer& output : stage_->outputs) {
    addresses_.outputs.push_back(stage_ == &program_ ? PlaceOutput(output)
                                                     : temporary(output.offset));
  }
  for (const Routing& routing : stage_->routings) {
    const InputBuffer& index = stage_->inputs[routing.index];
    const bool is_on_host = index.temporary < 0 && index.resident == nullptr;
    if (is_on_host || fetched_.contains(routing.index)) continue;
    std::byte* const host = HostScratch(index.bytes());
    fetched_[routing.index] = host;
    if (index.bytes() > 0)
      fetches_.push_back({addresses_.inputs[routing.index], {host, index.bytes()}});
  }
}

std::byte* CommandList::AddressOf(const DeviceView& view, DType dtype) const {
  return is_dry_run() ? nullptr : views_.AddressOf(view, dtype, packed_views_);
}

const std::byte* CommandList::Keep(const InputBuffer& input) {
  if (input.resident != nullptr) return AddressOf(*input.resident, input.dtype);
  if (input.data == nullptr) {
    // Tensors without an address cannot be told apart, but together they have a known size.
    const int64_t bytes = std::min(input.bytes(), program_.input_bytes - nameless_bytes_);
    nameless_bytes_ += bytes;
    return Borrow(nullptr, bytes);
  }
  const auto [entry, is_new] = kept_.try_emplace(std::pair(input.data, input.bytes()));
  if (is_new) entry->second = Borrow(input.data, input.bytes());
  return entry->second;
}

InputBuffer CommandList::OnHost(int32_t index) const {
  InputBuffer input = stage_->inputs[index];
  if (const auto copy = fetched_.find(index); copy != fetched_.end()) input.data = copy->second;
  return input;
}

std::byte* CommandList::Carve(std::byte* base, int64_t offset, int64_t& used, int64_t bytes) const {
  std::byte* address = is_dry_run() || bytes == 0 ? nullptr : base + offset + used;
  if (base == memory_.device) MarkArray(address, bytes);
  used = std::min(used + RoundUp(std::min(bytes, kAbsurdBytes), kDeviceAlignment), kAbsurdBytes);
  return address;
}

std::byte* CommandList::HostScratch(int64_t bytes) {
  return Carve(memory_.host_workspace, 0, host_bytes_, bytes);
}

std::byte* CommandList::Scratch(int64_t bytes) {
  return Carve(memory_.device, memory_.layout.upload, used_.states, bytes);
}

const std::byte* CommandList::Borrow(const void* host, int64_t bytes) {
  if (!is_dry_run() && bytes > 0) uploads_.push_back({static_cast<const std::byte*>(host), bytes});
  return Carve(memory_.device, 0, used_.upload, bytes);
}

const std::byte* CommandList::Copy(const void* host, int64_t bytes) {
  if (is_dry_run() || bytes == 0) return Borrow(nullptr, bytes);
  return Borrow(std::memcpy(copies_.allocate(bytes), host, bytes), bytes);
}

const std::byte* CommandList::Input(int32_t input) {
  if (is_held_) return addresses_.inputs[input];
  std::optional<const std::byte*>& address = inputs_[input];
  if (!address) address = Borrow(stage_->inputs[input].data, stage_->inputs[input].bytes());
  return *address;
}

Factor CommandList::FactorOf(const Broadcast& broadcast) {
  if (!broadcast.present()) return {};
  return {Input(broadcast.input), stage_->inputs[broadcast.input].dtype,
          PutRuns(*this, broadcast.runs), broadcast.scale};
}

Elements CommandList::ElementsOf(const StepSource& source) {
  return {Input(source.input), stage_->inputs[source.input].dtype, FactorOf(source.mask),
          FactorOf(source.weights)};
}

std::byte* CommandList::PlaceOutput(const OutputBuffer& output) {
  if (output.resident != nullptr) return AddressOf(*output.resident, output.dtype);
  if (!is_dry_run() && output.elements > 0) {
    downloads_.push_back({memory_.output_block + output.offset, output.bytes()});
  }
  const int64_t offset = memory_.layout.upload + memory_.layout.states;
  return Carve(memory_.device, offset, used_.download, output.bytes());
}

Output CommandList::OutputOf(int32_t output, const Finish& finish) {
  const OutputBuffer& buffer = stage_->outputs[output];
  return {finish, buffer.dtype, is_held_ ? addresses_.outputs[output] : PlaceOutput(buffer)};
}

}  // namespace tdreduce::gpu
