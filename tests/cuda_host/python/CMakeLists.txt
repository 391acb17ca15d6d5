# The Python extension with the harness in the place of CUDA, and what cupy.py needs to play a GPU
# library. The objects are those of the real extension, so this is little more than a link.
add_library(tdreduce_python_on_host MODULE producer.cc $<TARGET_OBJECTS:tdreduce_python>)
target_link_libraries(tdreduce_python_on_host PRIVATE
  $<LINK_LIBRARY:WHOLE_ARCHIVE,tdreduce_cuda_on_host>
  $<TARGET_PROPERTY:tdreduce_python,LINK_LIBRARIES>)
target_link_options(tdreduce_python_on_host PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tdreduce_python_on_host PROPERTIES PREFIX "" OUTPUT_NAME _native.abi3
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/python_on_host)
