# Whole calls of any size: reading, cutting, running and merging.
add_library(tdreduce_core STATIC
  accumulation.cc
  batch_runner.cc
  call.cc
  execution.cc
  groups/key_table.cc
  groups/numbering.cc
  inputs.cc
  layouts.cc
  merge.cc
  open_ranges.cc
  partial.cc
  resident.cc
  stream.cc
  tiling/analysis.cc
  tiling/bands.cc
  tiling/batch.cc
  tiling/carries.cc
  tiling/grid.cc
  tiling/passes/map_pass.cc
  tiling/passes/rank_search.cc
  tiling/passes/reduce_pass.cc
  tiling/passes/segment_pass.cc
  tiling/passes/select_pass.cc
  tiling/passes/wide_pass.cc
  tiling/probe.cc
  tiling/segment_view.cc
  tiling/slicer.cc
  tiling/states.cc
  tiling/tile_schedule.cc
  tiling/uploads.cc
  tiling/window.cc
  tiling/workload.cc
  refusals.cc)
target_link_libraries(tdreduce_core PUBLIC tdreduce_engine)
tdreduce_compile_in_batches(tdreduce_core)
