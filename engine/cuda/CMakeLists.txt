set(sources
  batch.cc context.cc cuda_backend.cc executable.cc pipeline.cc rounds.cc slot.cc slot_pool.cc
  tiling.cc transfer.cc
  device_scope.cc steps/packed_views.cc kernels/copy.cu
  steps/command_list.cc steps/map_steps.cc steps/segment_steps.cc steps/select_steps.cc
  steps/step_runner.cc steps/sweep_steps.cc steps/wide_steps.cc
  kernels/column.cu kernels/filtered.cu kernels/map.cu kernels/merge.cu
  kernels/select/grouped_select.cu kernels/select/long_select.cu kernels/select/short_select.cu
  kernels/select/tally.cu
  kernels/row.cu kernels/scan.cu kernels/segment.cu kernels/softmax.cu
  kernels/covariance.cu kernels/histogram.cu kernels/top_k.cu)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
# The host harness compiles the very same files.
set(TDREDUCE_CUDA_SOURCES ${sources} CACHE INTERNAL "")

if(TDREDUCE_HAS_CUDA)
  add_library(tdreduce_cuda STATIC ${sources})
  target_link_libraries(tdreduce_cuda PRIVATE $<BUILD_INTERFACE:CUDA::cudart_static> absl::flat_hash_map)
else()
  add_library(tdreduce_cuda STATIC absent.cc)
endif()
target_link_libraries(tdreduce_cuda PUBLIC tdreduce_engine)
tdreduce_compile_in_batches(tdreduce_cuda)
