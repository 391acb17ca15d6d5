# Files of tensors, for the CLI, the server and the Python extension.
add_library(tdreduce_formats STATIC
  budget.cc
  bytes.cc
  contents.cc
  conversion.cc
  dataset.cc
  file_set.cc
  file_system.cc
  foreign.cc
  formats.cc
  page_cache.cc
  reading.cc
  tensor_reader.cc
  views.cc
  binary/box_reads.cc
  binary/checkpoint.cc
  binary/npy.cc
  binary/npz.cc
  binary/safetensors.cc
  binary/stored_array.cc
  binary/zip_archive.cc
  binary/zip_source.cc
  dataset/folder.cc
  dataset/glob.cc
  dataset/keys.cc
  dataset/row_labels.cc
  dataset/selection.cc
  dataset/shards.cc
  json/document.cc
  json/frames.cc
  json/reader.cc
  json/tables.cc
  json/writer.cc
  tensordict/memmap.cc
  tensordict/replay_buffer.cc
  tensordict/saved_entry.cc
  tensordict/single_file.cc)
target_include_directories(tdreduce_formats SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIRS})
target_link_libraries(tdreduce_formats PUBLIC tdreduce_tensor PRIVATE absl::flat_hash_map PkgConfig::libzip)
tdreduce_compile_in_batches(tdreduce_formats)
