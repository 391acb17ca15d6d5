tdreduce_test(sdk_test
  SOURCES cpp/client_test.cc cpp/large_test.cc cpp/graph_test.cc cpp/outline_test.cc
          cpp/privacy_test.cc cpp/protocol_test.cc cpp/transport_test.cc cpp/local_test.cc
          cpp/server_path_test.cc cpp/accumulator_test.cc
  LIBRARIES tdreduce_client_local tdreduce_codec gRPC::grpc++)
target_compile_definitions(sdk_test PRIVATE SERVER_PATH="$<TARGET_FILE:tdreduce-server>")
add_dependencies(sdk_test tdreduce-server)
