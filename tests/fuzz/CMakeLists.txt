# scripts/fuzz builds and runs these. They link only with Clang, and are never built by default.
add_library(tdreduce_fuzzing OBJECT EXCLUDE_FROM_ALL fuzzer.cc)
target_link_libraries(tdreduce_fuzzing PUBLIC tdreduce_tensor)

# tdreduce_fuzzer(<name> <library>...) builds <name>_fuzzer.cc.
function(tdreduce_fuzzer name)
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE tdreduce_fuzzing ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  set_target_properties(${name}_fuzzer PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

add_library(tdreduce_composing OBJECT EXCLUDE_FROM_ALL composer.cc graph_composer.cc requests.cc)
target_link_libraries(tdreduce_composing PUBLIC tdreduce_core tdreduce_cpu)

tdreduce_fuzzer(compute tdreduce_composing tdreduce_handlers)
target_sources(compute_fuzzer PRIVATE peer.cc)
tdreduce_fuzzer(decoder tdreduce_codec)
tdreduce_fuzzer(files tdreduce_sample_files)
tdreduce_fuzzer(planner tdreduce_composing)
target_sources(planner_fuzzer PRIVATE pieces.cc)

# The build for ASan serves both tests and fuzzers. Tracing comparisons would slow the tests'
# arithmetic severalfold, so the CPU backend only counts its branches.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND TDREDUCE_SANITIZE MATCHES address)
  foreach(target tdreduce_codec tdreduce_core tdreduce_engine tdreduce_formats tdreduce_handlers
                 tdreduce_proto tdreduce_tensor)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  target_compile_options(tdreduce_cpu PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
  foreach(target tdreduce_formats tdreduce_server)
    target_compile_options(${target} PRIVATE
      -fsanitize-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/rapidjson.ignorelist)
  endforeach()
endif()
