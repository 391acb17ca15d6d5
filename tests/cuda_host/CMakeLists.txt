find_package(Boost CONFIG REQUIRED COMPONENTS context)

add_library(cuda_host_harness STATIC
  harness/grid.cc harness/machine.cc harness/memory.cc harness/streams.cc)
target_include_directories(cuda_host_harness PUBLIC harness/include ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_host_harness PRIVATE Boost::context)
target_compile_options(cuda_host_harness PUBLIC -Wno-unknown-pragmas)

# The CUDA engine, kernels included, as the host compiler builds it. It is never installed.
add_library(tdreduce_cuda_on_host STATIC ${TDREDUCE_CUDA_SOURCES})
set_source_files_properties(${TDREDUCE_CUDA_SOURCES} PROPERTIES LANGUAGE CXX)
# Kernels view shared memory as whatever type the task needs.
target_compile_options(tdreduce_cuda_on_host PRIVATE -fno-strict-aliasing)
target_link_libraries(tdreduce_cuda_on_host
  PUBLIC tdreduce_engine cuda_host_harness PRIVATE absl::flat_hash_map)
tdreduce_compile_in_batches(tdreduce_cuda_on_host)

tdreduce_test(cuda_harness_test SOURCES harness_test.cc LIBRARIES cuda_host_harness tdreduce_tensor)
tdreduce_test(cuda_engine_test
  SOURCES expression_test.cc faults_test.cc pipeline_test.cc shapes_test.cc steps_test.cc
    workload.cc
  LIBRARIES tdreduce_cuda_on_host tdreduce_cpu tdreduce_testing)
tdreduce_test(cuda_conformance_test
  SOURCES conformance_test.cc LIBRARIES tdreduce_conformance tdreduce_cuda_on_host)
