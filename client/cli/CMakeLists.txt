# Each folder includes only those that come after it: commands, input, output, options.
add_executable(tdreduce
  main.cc
  commands/average.cc
  commands/connection.cc
  commands/describe.cc
  commands/diff.cc
  commands/histogram.cc
  commands/info.cc
  commands/merge.cc
  commands/on_server.cc
  commands/precision.cc
  commands/reduce.cc
  commands/upload.cc
  input/input.cc
  input/input_source.cc
  output/atomic_file.cc
  output/bars.cc
  output/groups.cc
  output/listing.cc
  output/output.cc
  output/progress_bar.cc
  output/report.cc
  output/result_file.cc
  output/table.cc
  options/arguments.cc
  options/checkpoints.cc
  options/columns.cc
  options/operations.cc
  options/spelling.cc)
target_link_libraries(tdreduce PRIVATE
  tdreduce_client_local tdreduce_formats CLI11::CLI11 absl::cleanup absl::str_format)
tdreduce_compile_in_batches(tdreduce)
# CLI11 is all templates and runs once: optimising it would only double its compile time.
set_source_files_properties(options/arguments.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS TDREDUCE_VERSION="${PROJECT_VERSION}")
