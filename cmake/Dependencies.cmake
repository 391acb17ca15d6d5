# Finds the compilers and all libraries that the programs take from the system. If any is missing,
# it stops with the one command that installs them.
include(CheckLanguage)

function(tdreduce_stop_for missing)
  set(groups engine)
  if(TDREDUCE_SERVICE)
    string(APPEND groups "|service")
  endif()
  if(TDREDUCE_PYTHON)
    string(APPEND groups "|python")
  endif()
  file(STRINGS ${PROJECT_SOURCE_DIR}/scripts/packages.txt packages REGEX "^(${groups}) ")
  list(TRANSFORM packages REPLACE "^[a-z]+ (.*)" "\\1")
  list(JOIN packages " " packages)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Building tdreduce needs development packages. Not found: ${missing}. "
    "On Debian 12, this installs all of them:\n  sudo apt-get install ${packages}\n")
endfunction()

foreach(language C CXX)
  check_language(${language})
  if(NOT CMAKE_${language}_COMPILER)
    unset(CMAKE_${language}_COMPILER CACHE)  # So that the next run looks again.
    tdreduce_stop_for("a C++ compiler")
  endif()
  enable_language(${language})
endforeach()

set(missing "")

# Both take the arguments of the command that they call.
macro(tdreduce_find_package name)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    list(APPEND missing ${name})
  endif()
endmacro()

macro(tdreduce_pkg_check_modules name)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${ARGN})
  endif()
  if(NOT ${name}_FOUND)
    list(APPEND missing ${name})
  endif()
endmacro()

tdreduce_find_package(Threads)
tdreduce_find_package(PkgConfig)
tdreduce_find_package(absl CONFIG)
tdreduce_find_package(hwy CONFIG)
tdreduce_find_package(Boost CONFIG COMPONENTS context)
tdreduce_find_package(RapidJSON CONFIG)
# libzip's CMake package fails unless its command-line tools are installed too.
tdreduce_pkg_check_modules(libzip libzip)

if(TDREDUCE_SERVICE)
  # Debian 12 has no CMake package for Protobuf, and newer Protobuf works only through its own.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    tdreduce_find_package(Protobuf MODULE)
  endif()
  # Without its plugins, which Debian packs apart, gRPC's package ends with an error of its own.
  find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin)
  if(Protobuf_FOUND AND (GRPC_CPP_PLUGIN OR gRPC_DIR))
    tdreduce_find_package(gRPC CONFIG)
  else()
    list(APPEND missing gRPC)
  endif()
  tdreduce_find_package(CLI11 CONFIG)
  tdreduce_find_package(OpenSSL)
  tdreduce_find_package(ZLIB)
  tdreduce_find_package(prometheus-cpp CONFIG)
  tdreduce_find_package(spdlog CONFIG)
  tdreduce_pkg_check_modules(libevent libevent libevent_pthreads)
endif()

if(TDREDUCE_PYTHON)
  tdreduce_find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
endif()

if(missing)
  tdreduce_stop_for("${missing}")
endif()
