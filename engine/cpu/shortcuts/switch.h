#pragma once

// Each shortcut in this folder serves some common cases faster than the general path, which serves
// them too. Whatever decides that a shortcut applies asks here first.
namespace tdreduce::cpu {

bool ShortcutsEnabled();

// For the whole process, and only while no program is prepared. They begin enabled.
void EnableShortcutsForTest(bool enabled);

}  // namespace tdreduce::cpu
