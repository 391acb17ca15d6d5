# Sample files of each kind. tests/fuzz/files_fuzzer.cc takes its seeds from them too.
add_library(tdreduce_sample_files OBJECT samples.cc)
target_link_libraries(tdreduce_sample_files PUBLIC tdreduce_formats PkgConfig::libzip)

tdreduce_test(formats_test
  SOURCES box_reads_test.cc budget_test.cc file_set_test.cc formats_test.cc
  LIBRARIES tdreduce_sample_files)
