# What each RPC does with its messages. Nothing here knows of gRPC.
add_library(tdreduce_handlers STATIC
  accumulation.cc
  call.cc
  computation.cc
  methods.cc
  reduce_stream.cc)
target_compile_definitions(tdreduce_handlers PUBLIC TDREDUCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tdreduce_handlers
  PUBLIC tdreduce_admission tdreduce_codec tdreduce_engine PRIVATE tdreduce_cpu)
tdreduce_compile_in_batches(tdreduce_handlers)
