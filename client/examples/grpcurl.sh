#!/usr/bin/env bash
# The mean and variance of a TensorDict along dim 0, in hand-typed JSON. The server describes its
# own messages through reflection, so no .proto file is needed.
set -euo pipefail

grpcurl -plaintext -d @ "${TDREDUCE_SERVER:-127.0.0.1:50051}" \
  tdreduce.v1.ReductionService/Reduce <<'JSON'
{
  "input": {"dict": {
    "batch_size": [3],
    "entries": [
      {"key": "obs", "value": {"tensor":
        {"dtype": "DTYPE_FLOAT32", "shape": [3, 2], "float_values": [1, 10, 2, 20, 3, 30]}}},
      {"key": "reward", "value": {"tensor":
        {"dtype": "DTYPE_INT32", "shape": [3], "int_values": [0, 1, 5]}}}
    ]
  }},
  "reductions": [
    {"op": "OP_MEAN", "axes": {"dims": {"values": [0]}}},
    {"op": "OP_VAR", "axes": {"dims": {"values": [0]}}}
  ]
}
JSON
