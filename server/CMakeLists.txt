# Admission uses no gRPC, so that it can be built and tested under ThreadSanitizer.
add_library(tdreduce_admission STATIC
  admission/fast_lane.cc
  admission/gate.cc
  admission/memory_budget.cc
  admission/memory_plan.cc
  admission/worker_pool.cc)
target_link_libraries(tdreduce_admission PUBLIC tdreduce_core absl::cord Threads::Threads)

if(NOT TDREDUCE_SERVICE)
  return()
endif()

find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
pkg_check_modules(libevent REQUIRED IMPORTED_TARGET libevent libevent_pthreads)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/writer.h REQUIRED)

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
  grpc/listen.cc
  grpc/rpc_lifecycle.cc
  grpc/security.cc
  grpc/server.cc
  grpc/service.cc
  grpc/stream_call.cc
  telemetry/log.cc
  telemetry/metrics.cc
  telemetry/metrics_endpoint.cc
  ${health}.pb.cc)
target_include_directories(tdreduce_server SYSTEM
  PUBLIC ${CMAKE_CURRENT_BINARY_DIR} PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(tdreduce_server
  PUBLIC tdreduce_handlers gRPC::grpc++
  PRIVATE tdreduce_cpu gRPC::grpc++_reflection OpenSSL::SSL PkgConfig::libevent
          prometheus-cpp::core spdlog::spdlog)
tdreduce_compile_in_batches(tdreduce_admission tdreduce_server)

add_executable(tdreduce-server main.cc)
target_link_libraries(tdreduce-server
  PRIVATE tdreduce_server tdreduce_cpu tdreduce_cuda absl::flags absl::flags_parse
          absl::synchronization)
