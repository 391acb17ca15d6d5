find_package(Boost CONFIG REQUIRED COMPONENTS context)

add_library(cuda_host_harness STATIC
  harness/accesses.cc harness/devices.cc harness/grid.cc harness/machine.cc harness/memory.cc
  harness/streams.cc)
target_include_directories(cuda_host_harness PUBLIC harness/include ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_host_harness PRIVATE Boost::context)
target_compile_options(cuda_host_harness PUBLIC -Wno-unknown-pragmas)

# Kernels view shared memory as whatever type the task needs.
set(kernel_options -fno-strict-aliasing)
# These options make each load and store call harness/accesses.cc. They cannot be combined with
# another sanitizer.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT TDREDUCE_SANITIZE)
  list(APPEND kernel_options -fsanitize=kernel-address -U__SANITIZE_ADDRESS__)
  target_compile_definitions(cuda_host_harness PUBLIC CUDA_HOST_CHECKS_ACCESSES)
endif()

# The CUDA engine, kernels included, as the host compiler builds it. It is never installed.
set(kernels ${TDREDUCE_CUDA_SOURCES})
set(host_code ${TDREDUCE_CUDA_SOURCES})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
list(FILTER host_code EXCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(tdreduce_cuda_kernels_on_host OBJECT ${kernels})
target_compile_options(tdreduce_cuda_kernels_on_host PRIVATE ${kernel_options})
target_link_libraries(tdreduce_cuda_kernels_on_host PRIVATE tdreduce_tensor cuda_host_harness)
add_library(tdreduce_cuda_on_host STATIC
  ${host_code} $<TARGET_OBJECTS:tdreduce_cuda_kernels_on_host>)
target_link_libraries(tdreduce_cuda_on_host
  PUBLIC tdreduce_engine cuda_host_harness PRIVATE absl::flat_hash_map)
tdreduce_compile_in_batches(tdreduce_cuda_on_host tdreduce_cuda_kernels_on_host)

tdreduce_test(cuda_harness_test SOURCES harness_test.cc LIBRARIES cuda_host_harness tdreduce_tensor)
target_compile_options(cuda_harness_test PRIVATE ${kernel_options})
tdreduce_test(cuda_engine_test
  SOURCES expression_test.cc faults_test.cc pipeline_test.cc placement_test.cc
    shapes_test.cc steps_test.cc
    workload.cc
  LIBRARIES tdreduce_cuda_on_host tdreduce_core tdreduce_cpu tdreduce_testing)
tdreduce_test(cuda_conformance_test
  SOURCES conformance_test.cc LIBRARIES tdreduce_conformance tdreduce_cuda_on_host)
tdreduce_test(cuda_resident_test
  SOURCES resident_test.cc LIBRARIES tdreduce_cuda_on_host tdreduce_local tdreduce_testing)

if(TDREDUCE_PYTHON)
  add_subdirectory(python)
endif()
