# Finds nvcc and sets TDREDUCE_HAS_CUDA. Without it the build is CPU-only.

set(TDREDUCE_HAS_CUDA OFF)
if(NOT TDREDUCE_CUDA)
  message(NOTICE "CUDA engine: off (TDREDUCE_CUDA=OFF), so this build is CPU-only")
  return()
endif()

if(TDREDUCE_QUICK AND NOT EXISTS /dev/nvidiactl)
  message(NOTICE "CUDA engine: off (a quick build, and there is no GPU), so this build is CPU-only")
  return()
endif()

# If a project requires 3.25, CMake 3.25.1 marks a library as deprecated that CUDA 13 lacks, and
# fails. So the search is told an older minimum.
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit 12 QUIET)
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.25)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(NOTICE "CUDA engine: off (no nvcc 12 or later was found), so this build is CPU-only")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# Machine code for every GPU from Turing to Blackwell. For a newer one the driver compiles the PTX,
# at every start if it has no cache that it can write.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(architectures 75-real 80-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPUs to compile for")
endif()
enable_language(CUDA)
set(TDREDUCE_HAS_CUDA ON)

# Debian 12's CMake 3.25.1 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# Compensated sums need every operation rounded as written. Line numbers let compute-sanitizer and
# Nsight Compute point at the source.
set(cuda_options --expt-relaxed-constexpr -fmad=false -lineinfo)
if(TDREDUCE_WERROR)
  list(APPEND cuda_options -Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
message(NOTICE
  "CUDA engine: on (nvcc ${CMAKE_CUDA_COMPILER_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES})")
