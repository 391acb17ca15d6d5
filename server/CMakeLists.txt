# Admission uses no gRPC, so that it can be built and tested under ThreadSanitizer.
add_library(tdreduce_admission STATIC
  admission/budgeted_host.cc
  admission/fiber.cc
  admission/memory_budget.cc
  admission/memory_plan.cc
  admission/resident_memory.cc
  admission/scheduler.cc)
target_link_libraries(tdreduce_admission PUBLIC tdreduce_core absl::cord Threads::Threads
  PRIVATE Boost::context)
set_source_files_properties(admission/fiber.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
# fiber.cc switches stacks, so it is not instrumented. It tells the sanitizer of each switch.
if(TDREDUCE_SANITIZE MATCHES "address|thread")
  set(told TDREDUCE_ASAN)
  if(TDREDUCE_SANITIZE MATCHES thread)
    set(told TDREDUCE_TSAN)
  endif()
  set_source_files_properties(admission/fiber.cc PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=all COMPILE_DEFINITIONS ${told})
endif()

if(NOT TDREDUCE_SERVICE)
  return()
endif()

set(health grpc/health/v1/health)
add_custom_command(
  OUTPUT ${health}.pb.cc ${health}.pb.h
  COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${health}.proto
  DEPENDS ${health}.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

add_subdirectory(handlers)

# Serves whatever Engine it is given; main.cc chooses the backends.
add_library(tdreduce_server STATIC
  grpc/admitted_call.cc
  grpc/grpc_log.cc
  grpc/listen.cc
  grpc/message_reader.cc
  grpc/message_writer.cc
  grpc/open_calls.cc
  grpc/rpc_lifecycle.cc
  grpc/security.cc
  grpc/server.cc
  grpc/service.cc
  telemetry/log.cc
  telemetry/metrics.cc
  telemetry/metrics_endpoint.cc
  telemetry/traceparent.cc
  volume/call_volume.cc
  volume/data_root.cc
  volume/io_threads.cc
  ${health}.pb.cc)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${health}.pb.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # Or clang-tidy would check generated code.
target_include_directories(tdreduce_server SYSTEM
  PUBLIC ${CMAKE_CURRENT_BINARY_DIR} PRIVATE ${RAPIDJSON_INCLUDE_DIRS})
target_link_libraries(tdreduce_server
  PUBLIC tdreduce_handlers gRPC::grpc++
  PRIVATE tdreduce_cpu gRPC::grpc++_reflection OpenSSL::SSL PkgConfig::libevent
          prometheus-cpp::core spdlog::spdlog)
tdreduce_compile_in_batches(tdreduce_admission tdreduce_server)

add_executable(tdreduce-server main.cc)
target_link_libraries(tdreduce-server
  PRIVATE tdreduce_server tdreduce_cpu tdreduce_cuda absl::flags absl::flags_parse
          absl::synchronization)
