# Messages only: the server and the SDK move raw bytes, so neither uses generated stubs.
set(protos tensor reduction graph partial service)
list(TRANSFORM protos REPLACE ".+" "tdreduce/v1/\\0.proto")
list(TRANSFORM protos REPLACE "\\.proto$" ".pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM protos REPLACE "\\.proto$" ".pb.h" OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${protos}
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

add_library(tdreduce_proto STATIC ${sources} ${headers})
target_include_directories(tdreduce_proto SYSTEM PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(tdreduce_proto PUBLIC protobuf::libprotobuf)

add_subdirectory(codec)
