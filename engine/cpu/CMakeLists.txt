find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(TBB CONFIG REQUIRED GLOBAL)

add_library(tdreduce_cpu STATIC
  available_cpus.cc
  blocks.cc
  cpu_backend.cc
  filter.cc
  folder.cc
  interpreter.cc
  map_tasks.cc
  reduce_tasks.cc
  scan_kernel.cc
  segment_tasks.cc
  select_tasks.cc
  selector.cc
  state_arrays.cc
  sweep_tasks.cc
  tile_loader.cc
  workers.cc
  segments/dealer.cc
  segments/dealt_schedule.cc
  segments/grouped_schedule.cc
  segments/job.cc
  segments/plain_fold.cc
  segments/slab_schedule.cc
  simd/convert.cc
  simd/extremum_kernels.cc
  simd/few_samples.cc
  simd/float_softmax_kernels.cc
  simd/formula_kernels.cc
  simd/moments_kernels.cc
  simd/narrow_kernels.cc
  simd/pivoted_sum_kernels.cc
  simd/plain_kernels.cc
  simd/plain_scan_kernels.cc
  simd/product_kernels.cc
  simd/running_sum_kernel.cc
  simd/select_kernels.cc
  simd/softmax_kernels.cc
  simd/sum_kernels.cc
  simd/summary_kernel.cc)
target_link_libraries(tdreduce_cpu PUBLIC tdreduce_engine hwy::hwy PRIVATE TBB::tbb)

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
  set_source_files_properties(filter.cc interpreter.cc segments/plain_fold.cc simd/convert.cc
    simd/narrow_kernels.cc simd/plain_kernels.cc state_arrays.cc PROPERTIES COMPILE_OPTIONS -O3)
endif()
