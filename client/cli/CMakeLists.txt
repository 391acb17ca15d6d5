find_package(CLI11 CONFIG REQUIRED)
find_package(RapidJSON CONFIG REQUIRED)
# libzip's CMake package fails unless its command-line tools are installed too.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)

# Bytes to tensors and back, without gRPC.
add_library(tdreduce_formats STATIC
  formats/bytes.cc
  formats/contents.cc
  formats/formats.cc
  formats/json_document.cc
  formats/json_reader.cc
  formats/json_tables.cc
  formats/json_writer.cc
  formats/npy.cc
  formats/npz.cc
  formats/safetensors.cc
  formats/stored_array.cc
  formats/zip_source.cc)
target_include_directories(tdreduce_formats SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIRS})
target_link_libraries(tdreduce_formats PUBLIC tdreduce_sources PRIVATE PkgConfig::libzip)

add_executable(tdreduce
  arguments.cc
  connection.cc
  conversion.cc
  describe.cc
  files.cc
  info.cc
  input.cc
  main.cc
  merge.cc
  output.cc
  precision.cc
  progress_bar.cc
  questions.cc
  reduce.cc
  report.cc
  row_labels.cc
  shards.cc
  spelling.cc
  table.cc
  upload.cc)
target_link_libraries(tdreduce PRIVATE
  tdreduce_client tdreduce_formats CLI11::CLI11 absl::cleanup absl::str_format)
tdreduce_compile_in_batches(tdreduce_formats tdreduce)
# CLI11 is all templates and runs once: optimising it would only double its compile time.
set_source_files_properties(arguments.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS TDREDUCE_VERSION="${PROJECT_VERSION}")
