# frozen_string_literal: true

# The mean and variance of a TensorDict along dim 0. From the root of the checkout, on Debian:
#
#   apt-get install ruby-grpc protobuf-compiler-grpc
#   mkdir -p build/stubs
#   protoc -Iproto --ruby_out=build/stubs --grpc_out=build/stubs \
#     --plugin=protoc-gen-grpc="$(command -v grpc_ruby_plugin)" proto/tdreduce/v1/*.proto
#   ruby -Ibuild/stubs client/examples/reduce.rb

require 'tdreduce/v1/service_services_pb'

# Elements go in as little-endian bytes, which is the fast form, or as a list.
tensors = {
  'obs' => { dtype: :DTYPE_FLOAT32, shape: [3, 2], data: [1, 10, 2, 20, 3, 30].pack('e*') },
  'reward' => { dtype: :DTYPE_INT32, shape: [3], int_values: [0, 1, 5] }
}
entries = tensors.map { |key, tensor| { key: key, value: { tensor: tensor } } }

request = Tdreduce::V1::ReduceRequest.new(
  input: { dict: { batch_size: [3], entries: entries } },
  reductions: %i[OP_MEAN OP_VAR].map { |op| { op: op, axes: { dims: { values: [0] } } } },
  options: { encoding: :ENCODING_LISTS }
)

address = ENV.fetch('TDREDUCE_SERVER', '127.0.0.1:50051')
stub = Tdreduce::V1::ReductionService::Stub.new(address, :this_channel_is_insecure, timeout: 30)

stub.reduce(request).results.each do |result|
  result.value.dict.entries.each do |entry|
    puts "#{result.name} #{entry.key} #{entry.value.tensor.float_values.to_a}"
  end
end
