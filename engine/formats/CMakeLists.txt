find_package(RapidJSON CONFIG REQUIRED)
# libzip's CMake package fails unless its command-line tools are installed too.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)

# Files of tensors, read box by box and written whole.
add_library(tdreduce_formats STATIC
  box_reads.cc
  bytes.cc
  contents.cc
  formats.cc
  json_document.cc
  json_reader.cc
  json_tables.cc
  json_writer.cc
  npy.cc
  npz.cc
  safetensors.cc
  stored_array.cc
  tensor_reader.cc
  zip_source.cc)
target_include_directories(tdreduce_formats SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIRS})
target_link_libraries(tdreduce_formats PUBLIC tdreduce_tensor PRIVATE PkgConfig::libzip)
tdreduce_compile_in_batches(tdreduce_formats)
