#pragma once

#include <memory>

#include "engine/backend.h"

namespace tdreduce {
namespace cpu {
class Workers;
}  // namespace cpu

// A backend that computes on `threads` threads; 0 means AvailableCpus(). Results do not depend on
// the number.
std::unique_ptr<Backend> MakeCpuBackend(int threads = 0);
// One that shares its threads with whoever feeds it.
std::unique_ptr<Backend> MakeCpuBackend(std::shared_ptr<cpu::Workers> workers);

}  // namespace tdreduce
