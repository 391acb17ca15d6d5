add_subdirectory(admission)

if(TDREDUCE_SERVICE)
  find_package(CURL REQUIRED)
  tdreduce_test(codec_test
    SOURCES conversion_test.cc enums_test.cc wire_test.cc
    LIBRARIES tdreduce_codec)
  tdreduce_test(server_test
    SOURCES evaluate_test.cc grouped_test.cc io_threads_test.cc life_cycle_test.cc reduce_test.cc
    LIBRARIES tdreduce_server tdreduce_cpu CURL::libcurl)
endif()
