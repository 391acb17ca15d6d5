#pragma once

// What --help says before and after the options.
namespace tdreduce::cli {

inline constexpr char kDescription[] =
    R"(Reduces the tensors of .safetensors, NumPy, TensorDict or JSON files, here or on a server.

  tdreduce OP[,OP...] [FILE...]       reduce each tensor, with one reading for all the ops
  tdreduce segment_reduce [FILE...]   reduce the rows of each tensor into the groups of --index
  tdreduce groupby [FILE...]          the same, with a group for each key that occurs in --by
  tdreduce scatter_reduce [FILE]      fold --src into each tensor at --index, as torch does
  tdreduce merge [FILE...]            join partial results, saved with --output NAME.partial
  tdreduce describe [FILE...]         count, mean, std, min, max, non-finite count of each tensor
  tdreduce diff A B                   how far apart the tensors of two checkpoints are
  tdreduce average A B... -o FILE     their mean, with the same keys, dtypes and metadata
  tdreduce info                       the server's devices and limits

Files with the same keys are joined along dim 0 (--concat), or along a new first dim with --stack.
Files with no key in common are one dict.

)";

inline constexpr char kFooter[] = R"(Examples:
  tdreduce describe model-*.safetensors --sort max --descending
  tdreduce describe model/ --zeros --quantiles 0.01,0.5,0.99 --histogram
  tdreduce histogram latency.npy --bins 20
  tdreduce describe --server HOST:PORT --on-server models/gpt2
  tdreduce diff before.safetensors after.safetensors --rtol 1e-3
  tdreduce average a.safetensors b.safetensors --weights 1,3 --output soup.safetensors
  tdreduce var,mean batch.npz --dim 0 --output stats.safetensors
  tdreduce norm model.safetensors --select '*.weight' --across-leaves
  tdreduce mean rollout.json --batch-dims 2 --dim feature --skip-nan
  tdreduce std --stack a.safetensors b.safetensors --dim 0 --output spread.safetensors
  tdreduce norm gradients.safetensors --group-depth 2
  tdreduce mean,std rollout.npz --batch-dims 2 --dim batch --mask valid
  tdreduce mean samples.npy --weights-file weights.npy
  tdreduce quantile latency.npy --q 0.5,0.99 --interpolation higher
  tdreduce softmax logits.npy --dim -1 --output probabilities.npy
  tdreduce cummax,cumargmax prices.npy --dim 0
  tdreduce segment_reduce table.npz --index group --reduce mean,count --num-segments 10
  tdreduce groupby sales.json --by city --reduce mean,median,last
  tdreduce scatter_reduce input.npy --index-file index.npy --src-file src.npy --reduce amax
  tdreduce mean,var monday.npy --dim 0 --output monday.partial
  tdreduce merge monday.partial tuesday.partial
  echo '[[1, 2], [3, 4]]' | tdreduce sum --dim -1 --json

Environment:
  TDREDUCE_SERVER and TDREDUCE_TOKEN stand in for --server and the contents of --token-file.

Exit codes:
  0 done, 1 internal error, 2 bad arguments, 3 bad input file, 4 request refused,
  5 server unreachable or overloaded, 6 timed out, 7 token refused, 8 output not written,
  9 diff found a difference)";

}  // namespace tdreduce::cli
