# The SDK. Its public headers need only Abseil, and it links no part of the engine but its types.
add_library(tdreduce_client STATIC client.cc graph_builder.cc rpcs.cc transport.cc views.cc)
add_library(tdreduce::client ALIAS tdreduce_client)
target_compile_features(tdreduce_client PUBLIC cxx_std_20)
target_include_directories(tdreduce_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(tdreduce_client
  PUBLIC tdreduce_tensor absl::time
  PRIVATE tdreduce_codec gRPC::grpc++ absl::cord absl::random_random)
