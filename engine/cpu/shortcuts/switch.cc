#include "engine/cpu/shortcuts/switch.h"

#include <atomic>

namespace tdreduce::cpu {
namespace {

std::atomic<bool> shortcuts_enabled = true;

}  // namespace

bool ShortcutsEnabled() { return shortcuts_enabled.load(std::memory_order_relaxed); }

void EnableShortcutsForTest(bool enabled) { shortcuts_enabled = enabled; }

}  // namespace tdreduce::cpu
