# These use no gRPC, and run under ThreadSanitizer too.
tdreduce_test(admission_test
  SOURCES
    budgeted_host_test.cc
    memory_budget_test.cc
    memory_plan_test.cc
    scheduler_test.cc
    simulation_test.cc
  LIBRARIES tdreduce_admission)
