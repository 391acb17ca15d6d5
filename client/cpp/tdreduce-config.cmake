# What find_package(tdreduce) loads. It defines the target tdreduce::client and, for the component
# `local`, tdreduce::local.
include(CMakeFindDependencyMacro)

find_dependency(Threads)
find_dependency(ZLIB)
find_dependency(absl CONFIG)
# Debian 12 has no CMake package for Protobuf, and newer Protobuf works only through its own.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(gRPC CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/tdreduce-targets.cmake)

if(local IN_LIST tdreduce_FIND_COMPONENTS)
  find_dependency(hwy CONFIG)
  include(${CMAKE_CURRENT_LIST_DIR}/tdreduce-local-targets.cmake)
endif()
