# The SDK. Its public headers need only Abseil, and it links no part of the engine that plans or
# computes.
add_library(tdreduce_client STATIC
  client.cc
  graph_builder.cc
  partial_bytes.cc
  reply_sink.cc
  views.cc
  remote/bidi_call.cc
  remote/compute_call.cc
  remote/partial_source.cc
  remote/remote_executor.cc
  remote/replies.cc
  remote/request_checks.cc
  remote/requests.cc
  remote/slicer.cc
  remote/target.cc
  remote/transport.cc)
add_library(tdreduce::client ALIAS tdreduce_client)
target_compile_features(tdreduce_client PUBLIC cxx_std_20)
target_include_directories(tdreduce_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(tdreduce_client
  PUBLIC tdreduce_tensor absl::time
  PRIVATE tdreduce_codec gRPC::grpc++ absl::cord absl::hash absl::random_random)
tdreduce_compile_in_batches(tdreduce_client)
