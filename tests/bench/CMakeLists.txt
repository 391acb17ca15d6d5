# The read limit. It is loaded by measure.py, so that it times the same memory as the contenders.
add_library(tdreduce_bench MODULE read_memory.cc)
target_link_libraries(tdreduce_bench PRIVATE tdreduce_cpu)

if(TDREDUCE_SERVICE)
  add_executable(tdreduce_wire_ends EXCLUDE_FROM_ALL wire_ends.cc)
  target_link_libraries(tdreduce_wire_ends PRIVATE gRPC::grpc++ absl::synchronization)
  set_target_properties(tdreduce_wire_ends PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()
