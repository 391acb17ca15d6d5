tdreduce_test(formats_test
  SOURCES box_reads_test.cc formats_test.cc
  LIBRARIES tdreduce_formats PkgConfig::libzip)
