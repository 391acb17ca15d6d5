# Files of tensors, read box by box and written whole.
add_library(tdreduce_formats STATIC
  bytes.cc
  contents.cc
  file_system.cc
  formats.cc
  tensor_reader.cc
  binary/box_reads.cc
  binary/npy.cc
  binary/npz.cc
  binary/safetensors.cc
  binary/stored_array.cc
  binary/zip_source.cc
  json/document.cc
  json/reader.cc
  json/tables.cc
  json/writer.cc)
target_include_directories(tdreduce_formats SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIRS})
target_link_libraries(tdreduce_formats PUBLIC tdreduce_tensor PRIVATE PkgConfig::libzip)
tdreduce_compile_in_batches(tdreduce_formats)
