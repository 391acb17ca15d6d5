#include "engine/cuda/map_tasks.h"
#include "engine/cuda/steps/steps.h"

namespace tdreduce::gpu {

void AddMapSteps(CommandList& commands) {
  const Stage& stage = commands.stage();
  TaskList<MapTask> tasks;
  for (const MapStep& step : stage.map_steps) {
    const Output output = commands.OutputOf(step.output);
    AddMapTask({.dtype = output.dtype,
                .count = stage.outputs[step.output].elements,
                .output = output.data},
               stage.formulas[step.formula], *commands.addresses(), commands, tasks);
  }
  commands.AddLaunch("launch the map kernel", tasks, LaunchMap);
}

}  // namespace tdreduce::gpu
