#include "engine/core/batch_runner.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/device_memory.h"
#include "engine/placement/work.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

bool IsRead(const Batch::Load& load) {
  return load.buffer->lazy != nullptr && !load.buffer->stored;
}

int64_t RoomFor(const Batch::Load& load) {
  if (load.buffer->resident != nullptr) return 0;
  return RoundUp(IsRead(load) ? load.bytes() : load.CopiedBytes(), kOutputAlignment);
}

// What a batch reads from the source, each with its place in the room for all loads. Neighbours
// are joined: a source then shares one read among its threads, and each mostly computes what is
// still in its own cache.
struct Reads {
  explicit Reads(const Batch& batch) {
    for (int64_t place = 0, end = -1; const Batch::Load& load : batch.loads()) {
      if (IsRead(load)) {
        const bool follows = place == end && parts.back().tensor == load.buffer->lazy;
        if (auto joined = follows ? parts.back().window.Joined(load.window) : std::nullopt) {
          parts.back().window = *std::move(joined);
        } else {
          parts.push_back({load.buffer->lazy, load.window});
          places.push_back(place);
        }
        end = place + load.bytes();
      }
      place += RoomFor(load);
    }
  }

  std::vector<Inputs::Part> parts;
  std::vector<int64_t> places;
};

}  // namespace

void AddToReport(const Report& run, Report& total) {
  if (run.device == Device::kCuda) total.device = Device::kCuda;
  if (total.fallback_reason == FallbackReason::kNone) {
    total.fallback_reason = run.fallback_reason;
    total.fallback_detail = run.fallback_detail;
  }
  total.workspace = {std::max(total.workspace.host_bytes, run.workspace.host_bytes),
                     std::max(total.workspace.device_bytes, run.workspace.device_bytes)};
  total.timings.transfer_seconds += run.timings.transfer_seconds;
  total.timings.compute_seconds += run.timings.compute_seconds;
}

absl::Status Place(const Program& program, Context& context) {
  if (context.gpu != nullptr) {
    context.placement = Placement{Device::kCuda};  // The CPU could not read its programs' tensors.
    return absl::OkStatus();
  }
  TDREDUCE_ASSIGN_OR_RETURN(context.placement,
                            context.engine.Place(program, context.device, context.input_bytes));
  return absl::OkStatus();
}

absl::StatusOr<PreparedProgram> PrepareProgram(const Program& program, Context& context) {
  if (!context.placement) TDREDUCE_RETURN_IF_ERROR(Place(program, context));
  if (context.gpu == nullptr) return context.engine.Prepare(program, *context.placement);
  TDREDUCE_ASSIGN_OR_RETURN(PreparedProgram prepared,
                            context.gpu->Prepare(program, *context.placement));
  if (prepared.report().device == Device::kCuda) return prepared;
  return absl::UnimplementedError("a step of the call runs only on the CPU");
}

absl::Status RunProgram(const Program& program, PreparedProgram& prepared, std::byte* block,
                        Context& context) {
  TDREDUCE_RETURN_IF_ERROR(context.host.BeforeRun(WorkOf(program)));
  const Reserve for_fallback = [&](int64_t bytes) {
    return context.host.Reserve(PoolCost(bytes), Lifetime::kPiece);
  };
  Engine& engine = context.gpu != nullptr ? *context.gpu : context.engine;
  TDREDUCE_RETURN_IF_ERROR(engine.Run(prepared, block, context.cancellation, for_fallback));
  AddToReport(prepared.report(), context.report);
  return absl::OkStatus();
}

absl::Status BatchRunner::Run() {
  if (context_.gpu != nullptr) TDREDUCE_RETURN_IF_ERROR(StoreOnGpu());
  TDREDUCE_ASSIGN_OR_RETURN(std::unique_ptr<Batch> batch, schedule_.NextBatch());
  TDREDUCE_RETURN_IF_ERROR(FillStored(batch.get()));
  while (batch != nullptr) {
    // The source sends the next batch's elements while this one's are computed.
    TDREDUCE_ASSIGN_OR_RETURN(std::unique_ptr<Batch> next, schedule_.NextBatch());
    TDREDUCE_RETURN_IF_ERROR(Announce(next.get()));
    TDREDUCE_RETURN_IF_ERROR(RunBatch(*batch));
    if (const std::unique_ptr<Uploads> uploads = schedule_.TakeUploads()) {
      TDREDUCE_RETURN_IF_ERROR(RunBatch(uploads->batch()));
    }
    batch = std::move(next);
  }
  return absl::OkStatus();
}

// Gives GPU memory to the stored arrays that passes compute. The caller's tensors are left to
// FillStored.
absl::Status BatchRunner::StoreOnGpu() {
  std::vector<Buffer*> buffers;
  int64_t bytes = 0;
  for (Buffer& buffer : schedule_.buffers()) {
    if (!buffer.needs_memory() || buffer.lazy != nullptr) continue;
    buffers.push_back(&buffer);
    bytes += RoundUp(buffer.bytes(), kOutputAlignment);
  }
  if (bytes == 0) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(stored_on_gpu_, context_.gpu->device_memory().Allocate(bytes));
  for (std::byte* next = stored_on_gpu_.get(); Buffer * buffer : buffers) {
    buffer->resident = &stored_views_.emplace_front(DeviceView{next});
    next += RoundUp(buffer->bytes(), kOutputAlignment);
  }
  return absl::OkStatus();
}

// Gives host memory to the other stored arrays, and reads those that are the caller's. The first
// batch is announced behind them, so that the source need not pause.
absl::Status BatchRunner::FillStored(const Batch* first) {
  std::vector<Buffer*> buffers;
  std::vector<Inputs::Part> parts;
  int64_t bytes = 0;
  for (Buffer& buffer : schedule_.buffers()) {
    if (!buffer.needs_memory()) continue;
    buffers.push_back(&buffer);
    bytes += RoundUp(buffer.bytes(), kOutputAlignment);
    if (buffer.lazy != nullptr) parts.push_back(WholeOf(buffer.lazy));
  }
  TDREDUCE_ASSIGN_OR_RETURN(stored_, context_.engine.pool().Allocate(bytes));
  TDREDUCE_RETURN_IF_ERROR(inputs_.Announce(parts));
  TDREDUCE_RETURN_IF_ERROR(Announce(first));
  for (std::byte* next = stored_.data(); Buffer * buffer : buffers) {
    if (buffer->lazy != nullptr)
      TDREDUCE_RETURN_IF_ERROR(inputs_.Read(WholeOf(buffer->lazy), next));
    buffer->data = std::exchange(next, next + RoundUp(buffer->bytes(), kOutputAlignment));
  }
  return absl::OkStatus();
}

absl::Status BatchRunner::Announce(const Batch* batch) {
  return batch == nullptr ? absl::OkStatus() : inputs_.Announce(Reads(*batch).parts);
}

// Makes the room `bytes` large. If that and the `beside` bytes of the rest of the batch pass what
// is reserved, it reserves more: the probes may have missed the largest tile, and a GPU's workspace
// is not the CPU's.
absl::Status BatchRunner::Resize(Room& room, int64_t bytes, int64_t beside) {
  if (bytes != room.bytes) room = {};
  if (const int64_t more = bytes + beside - allowed_bytes_; more > 0) {
    TDREDUCE_RETURN_IF_ERROR(context_.host.Reserve(PoolCost(more), Lifetime::kPiece));
    allowed_bytes_ += more;
  }
  if (std::exchange(room.bytes, bytes) == bytes) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(room.buffer, context_.engine.pool().Allocate(bytes));
  return absl::OkStatus();
}

absl::Status BatchRunner::RunBatch(Batch& batch) {
  TDREDUCE_RETURN_IF_ERROR(context_.cancellation.Check());
  ThreadPool& threads = context_.engine.thread_pool();
  int64_t load_bytes = 0;
  for (const Batch::Load& load : batch.loads()) load_bytes += RoomFor(load);
  if (load_bytes > loaded_.bytes) outputs_ = {};  // Both might not fit.
  TDREDUCE_RETURN_IF_ERROR(Resize(loaded_, load_bytes, 0));
  const Reads reads(batch);
  for (size_t i = 0; i < reads.parts.size(); ++i) {
    TDREDUCE_RETURN_IF_ERROR(inputs_.Read(reads.parts[i], loaded_.buffer.data() + reads.places[i]));
  }
  for (std::byte* next = loaded_.buffer.data(); const Batch::Load& load : batch.loads()) {
    const Buffer& buffer = *load.buffer;
    if (buffer.resident != nullptr) continue;
    const std::byte* elements = next;
    if (RoomFor(load) == 0) {
      elements = buffer.data + load.window.offset() * SizeOf(buffer.dtype);
    } else if (!IsRead(load)) {
      load.window.Gather(buffer.data, SizeOf(buffer.dtype), next, threads);
    }
    batch.flow().Bind(load.array, elements);
    next += RoomFor(load);
  }

  TDREDUCE_ASSIGN_OR_RETURN(const Program program, batch.MakeProgram());
  TDREDUCE_ASSIGN_OR_RETURN(PreparedProgram prepared, PrepareProgram(program, context_));
  TDREDUCE_RETURN_IF_ERROR(Resize(outputs_, program.output_block_bytes,
                                  load_bytes + prepared.report().workspace.host_bytes));
  TDREDUCE_RETURN_IF_ERROR(RunProgram(program, prepared, outputs_.buffer.data(), context_));
  return batch.Finish({program, outputs_.buffer.data(), threads});
}

}  // namespace tdreduce::core
