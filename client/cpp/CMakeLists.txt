# The SDK. Its public headers need only Abseil, and it links no part of the engine that plans or
# computes.
add_library(tdreduce_client STATIC
  accumulator.cc
  client.cc
  graph_builder.cc
  partial_bytes.cc
  reply_sink.cc
  text_keys.cc
  views.cc
  remote/bidi_call.cc
  remote/compute_call.cc
  remote/partial_source.cc
  remote/remote_executor.cc
  remote/replies.cc
  remote/request_checks.cc
  remote/requests.cc
  remote/server_paths.cc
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

# Client::Local. It is apart so that a program that only calls servers needs nothing of the engine's.
add_library(tdreduce_client_local STATIC local/local_executor.cc)
add_library(tdreduce::local ALIAS tdreduce_client_local)
target_compile_definitions(tdreduce_client_local PRIVATE TDREDUCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tdreduce_client_local PUBLIC tdreduce_client PRIVATE tdreduce_local)
