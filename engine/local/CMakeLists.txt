# The engine in its caller's process, for the SDK's local client and the Python extension.
add_library(tdreduce_local STATIC call_memory.cc calls.cc runtime.cc)
target_link_libraries(tdreduce_local PUBLIC tdreduce_core PRIVATE tdreduce_cpu tdreduce_cuda)
tdreduce_compile_in_batches(tdreduce_local)
