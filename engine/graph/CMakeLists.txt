# The planner of expressions.
target_sources(tdreduce_engine PRIVATE
  autodiff/functions.cc
  autodiff/grouping.cc
  autodiff/step_gradients.cc
  autodiff/tape.cc
  dataflow/dataflow.cc
  dataflow/expr.cc
  dataflow/folds.cc
  dataflow/softmax.cc
  evaluate.cc
  schedule/fusion.cc
  schedule/schedule.cc
  schedule/stage_writer.cc
  schedule/temporaries.cc
  trace/broadcast.cc
  trace/constructor_node.cc
  trace/elementwise_node.cc
  trace/gather_node.cc
  trace/index.cc
  trace/step_nodes.cc
  trace/symbol.cc
  trace/tracer.cc
  trace/transpose_node.cc
  trace/view_nodes.cc)
