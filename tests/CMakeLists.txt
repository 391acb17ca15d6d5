find_package(GTest CONFIG REQUIRED)
# Tests are compiled eight files at a time, also where a library is compiled all at once.
set(TDREDUCE_BATCH_SIZE 8)

# Every program that CTest runs.
add_custom_target(unit_tests)

# tdreduce_test(<name> SOURCES <file>... LIBRARIES <target>...) adds one GoogleTest program.
function(tdreduce_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  # Optimising test bodies triples their compile time and gains nothing.
  target_compile_options(${name} PRIVATE -O0)
  tdreduce_compile_in_batches(${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  add_dependencies(unit_tests ${name})
endfunction()

add_subdirectory(conformance)
add_subdirectory(engine)
if(NOT TDREDUCE_SANITIZE)
  add_subdirectory(bench)
endif()
add_subdirectory(cuda_host)
add_subdirectory(core)
add_subdirectory(formats)
add_subdirectory(gpu)
add_subdirectory(tsan)

if(TDREDUCE_SERVICE)
  add_subdirectory(client)
  add_subdirectory(fuzz)
endif()
add_subdirectory(server)

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  include(${PROJECT_SOURCE_DIR}/cmake/PrecompiledHeaders.cmake)
endif()
