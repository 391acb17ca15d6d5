execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

# The module tdreduce._native. With nanobind's own code left to the package nanobind-backend, one
# build loads in every CPython from 3.10 on.
nanobind_add_module(tdreduce_python
  BACKEND_MODULE nanobind_backend NB_DOMAIN tdreduce NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK
  arrays.cc call.cc fields.cc files.cc gil.cc gpu_array.cc module.cc results.cc strided_copy.cc)
set_target_properties(tdreduce_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/tdreduce)
target_compile_definitions(tdreduce_python PRIVATE TDREDUCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tdreduce_python PRIVATE tdreduce_local tdreduce_formats)
tdreduce_compile_in_batches(tdreduce_python)
# clang-tidy looks for its settings beside the batch. nanobind defines a macro as `nanobind-backend`.
file(CONFIGURE OUTPUT .clang-tidy
  CONTENT "{InheritParentConfig: true, Checks: -bugprone-macro-parentheses}\n")

# TensorFlow, grpcio and pyarrow each bring an Abseil of their own, so it exports one symbol.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(tdreduce_python PRIVATE LINKER:--version-script=${exports})
set_target_properties(tdreduce_python PROPERTIES LINK_DEPENDS ${exports})
