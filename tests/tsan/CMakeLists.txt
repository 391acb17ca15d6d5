# Under ThreadSanitizer workers.cc replaces the thread pool of tdreduce_cpu. Other builds only list
# it, so that the linter sees it.
add_library(tdreduce_tsan_workers OBJECT EXCLUDE_FROM_ALL workers.cc)
target_link_libraries(tdreduce_tsan_workers PRIVATE tdreduce_tensor)

if(TDREDUCE_SANITIZE MATCHES thread)
  get_target_property(sources tdreduce_cpu SOURCES)
  list(TRANSFORM sources REPLACE "^runtime/workers.cc$" $<TARGET_OBJECTS:tdreduce_tsan_workers>)
  set_target_properties(tdreduce_cpu PROPERTIES SOURCES "${sources}")

  # Of the CUDA engine, the host's side is checked. Kernels run on fibers, one launch at a time.
  set(on_fibers ${TDREDUCE_CUDA_SOURCES})
  list(FILTER on_fibers INCLUDE REGEX "\\.cu$")
  set_property(SOURCE ${on_fibers} ../cuda_host/harness/grid.cc DIRECTORY ../cuda_host
    APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=thread)
endif()
