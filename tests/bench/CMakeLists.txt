# Loaded by run.py, so that the engine and its peers time the same memory in one process.
add_library(tdreduce_bench MODULE bridge.cc read_memory.cc)
target_link_libraries(tdreduce_bench PRIVATE tdreduce_cpu)
