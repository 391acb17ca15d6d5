# The planner of expressions.
target_sources(tdreduce_engine PRIVATE
  broadcast.cc
  constructor_node.cc
  dataflow.cc
  elementwise_node.cc
  evaluate.cc
  expr.cc
  folds.cc
  functions.cc
  fusion.cc
  gather_node.cc
  grouping.cc
  index.cc
  schedule.cc
  stage_writer.cc
  step_gradients.cc
  step_nodes.cc
  symbol.cc
  tape.cc
  temporaries.cc
  tracer.cc
  view_nodes.cc)
