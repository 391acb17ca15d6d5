# Language, optimisation, warnings, sanitizers and caching for every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The hot loops are vectorised by hand, so -O3 would only cost compile time.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(TDREDUCE_QUICK)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")  # A third less time. The CPU engine keeps -O2.
endif()

# Compensated sums need every operation rounded as written. Designated initializers leave fields
# to their defaults on purpose.
set(cxx_options -ffp-contract=off -fno-math-errno -fno-semantic-interposition
  -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND cxx_options -Wno-maybe-uninitialized)  # It misreads every moved absl::InlinedVector.
endif()
if(TDREDUCE_WERROR)
  list(APPEND cxx_options -Werror)
else()
  # A switch over ops, dtypes or families has no default, so that a new one cannot be left out.
  list(APPEND cxx_options -Werror=switch)
endif()
if(TDREDUCE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
  list(APPEND cxx_options
    -fsanitize=${TDREDUCE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TDREDUCE_SANITIZE})
endif()

# A quick build has kernels for this machine's widest instruction set alone. So has a sanitizer's:
# those are the likeliest to overrun, and its tests then cover a quick build too.
if(TDREDUCE_QUICK OR TDREDUCE_SANITIZE)
  list(APPEND cxx_options -march=native -DHWY_COMPILE_ONLY_STATIC)
  set(TDREDUCE_BATCH_SIZE 0)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

# With paths made relative, all checkouts share one cache.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER
    ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Compiles the targets' sources several at a time, so that they share the cost of headers. Names
# in anonymous namespaces must then differ within a target.
function(tdreduce_compile_in_batches)
  set_target_properties(${ARGN} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${TDREDUCE_BATCH_SIZE})
endfunction()
