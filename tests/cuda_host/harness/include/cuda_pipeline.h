#pragma once

// Stands in for the toolkit's header. A copy lands only when its thread waits for it.
#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier)
void __pipeline_memcpy_async(void* shared, const void* global, size_t bytes);
void __pipeline_commit();
void __pipeline_wait_prior(size_t batches_left);
// NOLINTEND(bugprone-reserved-identifier)
