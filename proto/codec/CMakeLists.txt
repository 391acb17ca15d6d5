# Between bytes, messages and the engine's types. The server and the C++ SDK share it.
add_library(tdreduce_codec STATIC
  boxes.cc checksum.cc decode.cc encode.cc graph.cc partials.cc reductions.cc values.cc walk.cc)
target_link_libraries(tdreduce_codec
  PUBLIC tdreduce_proto tdreduce_tensor absl::function_ref PRIVATE ZLIB::ZLIB)
tdreduce_compile_in_batches(tdreduce_codec)
