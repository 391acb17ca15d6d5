add_library(tdreduce_cuda STATIC absent.cc)
target_link_libraries(tdreduce_cuda PUBLIC tdreduce_engine)
