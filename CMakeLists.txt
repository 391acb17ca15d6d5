cmake_minimum_required(VERSION 3.25)
project(tdreduce VERSION 0.2.0 LANGUAGES NONE
  DESCRIPTION "A gRPC service that reduces tensors and TensorDicts")

option(TDREDUCE_CUDA "Build the CUDA engine if nvcc is found" ON)
option(TDREDUCE_SERVICE "Build the server and the clients, which need gRPC" ON)
option(TDREDUCE_PYTHON "Build the Python extension, which needs nanobind" OFF)
option(TDREDUCE_QUICK "Build for this machine alone, in half the time" OFF)
option(TDREDUCE_TESTS "Build the tests and benchmarks" OFF)
option(TDREDUCE_WERROR "Treat compiler warnings as errors" OFF)
set(TDREDUCE_BATCH_SIZE 8 CACHE STRING
  "Sources to compile at once. 0, for all of a library, speeds up its first build")
set(TDREDUCE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Dependencies.cmake)
include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(engine)

if(TDREDUCE_SERVICE)
  add_subdirectory(proto)
  add_subdirectory(client)
endif()

add_subdirectory(server)

if(TDREDUCE_PYTHON)
  add_subdirectory(client/python/native)
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
elseif(TDREDUCE_SERVICE)
  include(cmake/Packaging.cmake)
endif()

if(TDREDUCE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
