# Tensors that are read piece by piece. The CLI's file formats need them without gRPC.
add_library(tdreduce_sources STATIC ${PROJECT_SOURCE_DIR}/engine/formats/tensor_reader.cc)
target_link_libraries(tdreduce_sources PUBLIC tdreduce_tensor)

# The SDK. Its public headers need only Abseil, and it links no part of the engine that computes.
add_library(tdreduce_client STATIC
  client.cc
  cutting/ask.cc
  cutting/assembly.cc
  cutting/folds.cc
  cutting/jobs.cc
  cutting/long_sweeps.cc
  cutting/merge.cc
  cutting/parts.cc
  cutting/segments.cc
  cutting/sweeps.cc
  graph_builder.cc
  rpcs.cc
  stream.cc
  remote/target.cc
  remote/transport.cc
  views.cc)
add_library(tdreduce::client ALIAS tdreduce_client)
target_compile_features(tdreduce_client PUBLIC cxx_std_20)
target_include_directories(tdreduce_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(tdreduce_client
  PUBLIC tdreduce_tensor absl::time
  PRIVATE tdreduce_codec tdreduce_sources gRPC::grpc++ absl::cord absl::random_random)
tdreduce_compile_in_batches(tdreduce_client)
