add_library(tdreduce_cpu STATIC
  cpu_backend.cc
  kernels/extremum_kernels.cc
  kernels/generic_kernel.cc
  kernels/higher_moments_kernels.cc
  kernels/moments_kernels.cc
  kernels/pivoted_sum_kernels.cc
  kernels/product_kernels.cc
  kernels/softmax_kernel.cc
  kernels/state_arrays.cc
  kernels/sum_kernels.cc
  load/blocks.cc
  load/filter.cc
  load/tile_loader.cc
  map/formula_kernel.cc
  map/interpreter.cc
  map/map_tasks.cc
  reduce/reduce_tasks.cc
  reduce/tile_reducer.cc
  runtime/available_cpus.cc
  runtime/processor.cc
  runtime/workers.cc
  scan/scan_kernel.cc
  scan/scan_tasks.cc
  scan/softmax_tasks.cc
  scan/sweep.cc
  segment/grouped_schedule.cc
  segment/pass.cc
  segment/row_scatterer.cc
  segment/scatter_schedule.cc
  segment/segment_tasks.cc
  segment/slab_schedule.cc
  select/grouped_select.cc
  select/key_blocks.cc
  select/select_kernel.cc
  select/select_tasks.cc
  select/selector.cc
  select/tally_step.cc
  shortcuts/few_samples.cc
  shortcuts/float_softmax.cc
  shortcuts/narrow_integers.cc
  shortcuts/running_product.cc
  shortcuts/running_sum.cc
  shortcuts/stateless_fold.cc
  shortcuts/stateless_loops.cc
  shortcuts/stateless_scan.cc
  shortcuts/summary.cc
  shortcuts/switch.cc
  simd/convert.cc
  wide/covariance_kernel.cc
  wide/histogram_kernel.cc
  wide/sketch_kernel.cc
  wide/top_k_kernel.cc
  wide/wide_tasks.cc)
target_link_libraries(tdreduce_cpu PUBLIC tdreduce_engine hwy::hwy PRIVATE Threads::Threads)

# These files cannot be compiled in batches, and most spend more time on the headers than on their
# own code. ccache does not cache what uses a precompiled header, so other builds go without.
if(TDREDUCE_QUICK)
  # With these flags GCC 12 takes a copy of an absl::InlinedVector for an overrun.
  target_compile_options(tdreduce_cpu PRIVATE -O2 -Wno-array-bounds)
  target_precompile_headers(tdreduce_cpu PRIVATE <algorithm> <cmath> <engine/backend.h>
    <engine/stats/families.h> <engine/support/status.h> <engine/tensor/element.h>)
endif()

# Accumulators hold vectors in structs, which rules out the scalable instruction sets. Processors
# with SSSE3 but not SSE4 are too rare to be worth a fifth of the compile time.
set(disabled_targets "HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV")
if(hwy_VERSION VERSION_GREATER_EQUAL 1.3)
  # Each of these would compile the AVX-512 kernels once more.
  string(APPEND disabled_targets "|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2")
endif()
target_compile_definitions(tdreduce_cpu PUBLIC "HWY_DISABLED_TARGETS=(${disabled_targets})")

# Nothing reads the floating-point flags, and this lets loops with branches be vectorised.
target_compile_options(tdreduce_cpu PRIVATE -fno-trapping-math)

# These rely on the compiler to vectorise and unswitch plain loops.
if(NOT TDREDUCE_SANITIZE)
  set_source_files_properties(kernels/state_arrays.cc load/filter.cc map/interpreter.cc
    shortcuts/narrow_integers.cc shortcuts/stateless_fold.cc shortcuts/stateless_loops.cc
    simd/convert.cc wide/histogram_kernel.cc PROPERTIES COMPILE_OPTIONS -O3)
endif()
