# What each RPC does with its messages. Nothing here knows of gRPC.
add_library(tdreduce_handlers STATIC
  call.cc
  computation.cc
  compute.cc
  file_inputs.cc
  inspect_files.cc
  layouts.cc
  merge.cc
  methods.cc
  outline.cc
  peer_sink.cc
  peer_source.cc
  request_reader.cc
  results.cc
  stream.cc)
target_compile_definitions(tdreduce_handlers PUBLIC TDREDUCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tdreduce_handlers
  PUBLIC tdreduce_admission tdreduce_codec tdreduce_core tdreduce_formats PRIVATE tdreduce_cpu)
tdreduce_compile_in_batches(tdreduce_handlers)
