# The program that scripts/gpu-check packs: once for a real GPU, and once for the host harness.
set(sources conformance_test.cc engine_test.cc launches.cc speed_test.cc)
set(libraries tdreduce_conformance tdreduce_cpu)

# CTest skips the conformance suite here, since cuda_conformance_test runs it on the harness
# already.
tdreduce_test(gpu_check_on_harness
  SOURCES ${sources} harness.cc LIBRARIES ${libraries} tdreduce_cuda_on_host)
set_tests_properties(gpu_check_on_harness PROPERTIES ENVIRONMENT GTEST_FILTER=-Gpu/Conformance.*)

if(TDREDUCE_HAS_CUDA)
  add_executable(gpu_check EXCLUDE_FROM_ALL ${sources} hardware.cu)
  target_link_libraries(gpu_check PRIVATE ${libraries} tdreduce_cuda GTest::gtest_main)
  target_link_options(gpu_check PRIVATE LINKER:--wrap=cudaLaunchKernelExC)
  set_target_properties(gpu_check PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  tdreduce_compile_in_batches(gpu_check)
endif()
