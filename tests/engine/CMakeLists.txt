tdreduce_test(engine_test
  SOURCES cpu_backend_test.cc cpu_segments_test.cc graph_plan_test.cc plan_errors_test.cc
          reduce_plan_test.cc support_test.cc
  LIBRARIES tdreduce_cpu tdreduce_testing)
tdreduce_test(cpu_order_test
  SOURCES cpu_order_test.cc cpu_shortcuts_test.cc
  LIBRARIES tdreduce_cpu tdreduce_testing)
# This test compiles the pool itself, since under ThreadSanitizer tdreduce_cpu has a stand-in for
# it.
tdreduce_test(workers_test
  SOURCES cpu_workers_test.cc ${PROJECT_SOURCE_DIR}/engine/cpu/runtime/workers.cc
  LIBRARIES tdreduce_tensor)
set_target_properties(workers_test PROPERTIES UNITY_BUILD OFF)
tdreduce_test(tables_test
  SOURCES generic_kernel_test.cc op_table_test.cc LIBRARIES tdreduce_cpu tdreduce_testing)
