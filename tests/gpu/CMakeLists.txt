# What scripts/gpu-check packs. These need a GPU, so they are not built by default or run by CTest.
if(NOT TDREDUCE_HAS_CUDA)
  return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(gpu_conformance_test EXCLUDE_FROM_ALL conformance_test.cc engine_test.cc)
target_link_libraries(gpu_conformance_test
  PRIVATE tdreduce_conformance tdreduce_cpu tdreduce_cuda GTest::gtest_main)

add_executable(gpu_bench EXCLUDE_FROM_ALL bench.cc peers.cu)
target_link_libraries(gpu_bench PRIVATE tdreduce_cpu tdreduce_cuda)
