# The tests are built with -O0 below. This library stays optimised, since the reference in it does
# most of the arithmetic.
add_library(tdreduce_testing STATIC
  support/arrays.cc support/formulas.cc support/reference.cc support/samples.cc)
target_link_libraries(tdreduce_testing PUBLIC tdreduce_engine GTest::gtest)

add_library(tdreduce_conformance OBJECT
  covariance_test.cc
  deferred_checks_test.cc
  expression_test.cc
  float8_test.cc
  formula_test.cc
  gradient_test.cc
  groups_test.cc
  higher_moments_test.cc
  numerics_test.cc
  pieces_test.cc
  quantile_test.cc
  scan_test.cc
  scatter_test.cc
  segments_test.cc
  shapes_test.cc
  sketch_test.cc
  softmax_test.cc
  stages_test.cc
  suite.cc
  weighting_test.cc
  wide_test.cc)
target_link_libraries(tdreduce_conformance PUBLIC tdreduce_core tdreduce_testing)
target_compile_options(tdreduce_conformance PRIVATE -O0)
tdreduce_compile_in_batches(tdreduce_testing tdreduce_conformance)
# This file uses the names of Opcode unqualified, and its neighbours those of Function. They would
# clash in one batch.
set_source_files_properties(formula_test.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

tdreduce_test(cpu_conformance_test
  SOURCES cpu_conformance_test.cc LIBRARIES tdreduce_conformance tdreduce_cpu)
