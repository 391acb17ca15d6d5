tdreduce_test(core_test
  SOURCES compute_test.cc numbering_test.cc quantile_passes_test.cc
    random_calls_test.cc window_test.cc
  LIBRARIES tdreduce_core tdreduce_cpu tdreduce_cuda_on_host tdreduce_testing)
tdreduce_test(tiled_conformance_test
  SOURCES tiled_conformance_test.cc
  LIBRARIES tdreduce_conformance tdreduce_core tdreduce_cpu tdreduce_cuda_on_host)
