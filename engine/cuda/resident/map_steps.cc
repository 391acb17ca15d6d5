#include "engine/cuda/map_tasks.h"
#include "engine/cuda/resident/steps.h"

namespace tdreduce::gpu {

void AddMapSteps(Script& script) {
  const Stage& stage = script.stage();
  TaskList<MapTask> tasks;
  for (const MapStep& step : stage.map_steps) {
    const Output output = script.OutputOf(step.output);
    AddMapTask({.dtype = output.dtype,
                .count = stage.outputs[step.output].elements,
                .output = output.data},
               stage.formulas[step.formula], *script.residence(), script, tasks);
  }
  script.AddLaunch("launch the map kernel", tasks, LaunchMap);
}

}  // namespace tdreduce::gpu
