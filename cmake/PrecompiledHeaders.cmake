# Has Clang parse third-party headers once for all targets defined so far. That saves about a third
# of the time of clang-tidy and of the sanitizer builds.

set(basic_headers
  <algorithm> <array> <atomic> <bit> <chrono> <cmath> <condition_variable> <cstring> <deque>
  <functional> <map> <memory> <mutex> <numeric> <optional> <span> <string> <thread> <variant>
  <vector> <absl/container/inlined_vector.h> <absl/functional/function_ref.h>
  <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_join.h>)
set(test_headers ${basic_headers} <random> <gmock/gmock.h> <gtest/gtest.h>)
set(service_headers ${basic_headers}
  <google/protobuf/generated_message_reflection.h> <google/protobuf/message.h> <grpcpp/grpcpp.h>)
set(service_test_headers ${service_headers} ${test_headers})

set(empty ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
file(CONFIGURE OUTPUT ${empty} CONTENT "")
foreach(kind basic test service service_test)
  add_library(${kind}_headers OBJECT EXCLUDE_FROM_ALL ${empty})
  target_precompile_headers(${kind}_headers PRIVATE ${${kind}_headers})
  target_link_libraries(${kind}_headers PRIVATE absl::statusor)
  if(kind MATCHES test)
    target_link_libraries(${kind}_headers PRIVATE GTest::gmock)
  endif()
endforeach()

function(reuse_precompiled_headers directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  list(FILTER targets EXCLUDE REGEX "_headers$")
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "UTILITY|INTERFACE")
      continue()
    endif()
    get_target_property(libraries ${target} LINK_LIBRARIES)
    set(kind "")
    if(libraries MATCHES "gRPC|protobuf|tdreduce_(codec|proto|server)")
      list(APPEND kind service)
    endif()
    if(libraries MATCHES "GTest|tdreduce_testing")
      list(APPEND kind test)
    endif()
    list(JOIN kind _ kind)
    if(kind STREQUAL "")
      set(kind basic)
    endif()
    target_precompile_headers(${target} REUSE_FROM ${kind}_headers)
    # Targets differ in -O, -fPIC and -pthread, none of which changes what these headers mean.
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-Xclang -fno-validate-pch>")
  endforeach()
  get_directory_property(subdirectories DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    reuse_precompiled_headers(${subdirectory})
  endforeach()
endfunction()

reuse_precompiled_headers(${PROJECT_SOURCE_DIR})
