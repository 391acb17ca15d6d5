#include "engine/cuda/resident/script.h"

#include <algorithm>
#include <cstring>

#include "engine/cuda/rounds.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::gpu {
namespace {

// Sizes stop growing here, far beyond any memory, so that no sum of them overflows.
constexpr int64_t kAbsurdBytes = int64_t{1} << 60;

}  // namespace

Script::Script(const Program& program, const Memory& memory)
    : program_(program), memory_(memory), inputs_(program.inputs.size()) {}

std::byte* Script::Carve(std::byte* base, int64_t offset, int64_t& used, int64_t bytes) const {
  std::byte* address = is_draft() || bytes == 0 ? nullptr : base + offset + used;
  used = std::min(used + RoundUp(std::min(bytes, kAbsurdBytes), kDeviceAlignment), kAbsurdBytes);
  return address;
}

std::byte* Script::HostScratch(int64_t bytes) {
  return Carve(memory_.host_workspace, 0, host_bytes_, bytes);
}

std::byte* Script::Scratch(int64_t bytes) {
  return Carve(memory_.device, memory_.layout.upload, used_.states, bytes);
}

const std::byte* Script::Borrow(const void* host, int64_t bytes) {
  if (!is_draft() && bytes > 0) uploads_.push_back({static_cast<const std::byte*>(host), bytes});
  return Carve(memory_.device, 0, used_.upload, bytes);
}

const std::byte* Script::Copy(const void* host, int64_t bytes) {
  if (is_draft() || bytes == 0) return Borrow(nullptr, bytes);
  return Borrow(std::memcpy(copies_.allocate(bytes), host, bytes), bytes);
}

const std::byte* Script::Input(int32_t input) {
  std::optional<const std::byte*>& address = inputs_[input];
  if (!address) address = Borrow(program_.inputs[input].data, program_.inputs[input].bytes());
  return *address;
}

Factor Script::FactorOf(const Broadcast& broadcast) {
  if (!broadcast.present()) return {};
  return {Input(broadcast.input), program_.inputs[broadcast.input].dtype,
          PutRuns(*this, broadcast.runs), broadcast.scale};
}

Elements Script::ElementsOf(const Source& source) {
  return {Input(source.input), program_.inputs[source.input].dtype, FactorOf(source.mask),
          FactorOf(source.weights)};
}

Output Script::OutputOf(int32_t output, const Finish& finish) {
  const OutputBuffer& buffer = program_.outputs[output];
  if (!is_draft()) downloads_.push_back({memory_.output_block + buffer.offset, buffer.bytes()});
  const int64_t offset = memory_.layout.upload + memory_.layout.states;
  return {finish, buffer.dtype, Carve(memory_.device, offset, used_.download, buffer.bytes())};
}

}  // namespace tdreduce::gpu
