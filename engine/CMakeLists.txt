# Dtypes, tensors and reductions: the vocabulary that the clients share with the engine.
add_library(tdreduce_tensor STATIC
  core/request_checks.cc
  tensor/box.cc tensor/layout.cc
  tensor/names.cc tensor/text.cc
  tensor/validate.cc)
target_include_directories(tdreduce_tensor PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tdreduce_tensor
  PUBLIC absl::inlined_vector absl::statusor absl::strings
  PRIVATE absl::flat_hash_map absl::flat_hash_set)

# The planner and the choice of device. Whoever builds an Engine links the backends.
add_library(tdreduce_engine STATIC
  engine.cc
  self_test.cc
  partial/accumulator.cc
  partial/answers.cc
  partial/fold.cc
  partial/joined_input.cc
  partial/merge.cc
  partial/row_batch.cc
  partial/rows.cc
  partial/state_array.cc
  partial/state_format.cc
  partial/stream_accumulator.cc
  partial/wide_states.cc
  placement/calibration.cc
  placement/rates.cc
  placement/work.cc
  plan/alignment.cc
  plan/axes.cc
  plan/index_survey.cc
  plan/input_tree.cc
  plan/lowering.cc
  plan/operand.cc
  plan/program_builder.cc
  plan/recipe.cc
  plan/reduce_plan.cc
  plan/segment/row_groups.cc
  plan/segment/scatter_plan.cc
  plan/segment/segment_index.cc
  plan/segment/segment_plan.cc
  plan/select/quantile_output.cc
  plan/select/select_plan.cc
  plan/weights.cc
  plan/wide.cc
  stats/key_tally.cc
  stats/mass_select.cc
  stats/wide/covariance.cc
  stats/wide/histogram.cc
  stats/wide/quantile_sketch.cc
  stats/wide/top_k.cc
  support/cgroup.cc
  support/host_pool.cc
  support/memory_limit.cc)
target_link_libraries(tdreduce_engine PUBLIC tdreduce_tensor absl::flat_hash_map)
tdreduce_compile_in_batches(tdreduce_tensor tdreduce_engine)

add_subdirectory(core)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(formats)
add_subdirectory(graph)
add_subdirectory(local)

# It relies on the compiler to vectorise plain loops.
if(NOT TDREDUCE_SANITIZE)
  set_source_files_properties(plan/segment/row_groups.cc PROPERTIES COMPILE_OPTIONS -O3)
endif()
