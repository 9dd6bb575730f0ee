#include "policy/stages.h"

#include <algorithm>

namespace cotenant {

std::vector<ModelSpec> with_stages(std::vector<ModelSpec> models,
                                   const std::vector<PipelineSpec>& pipelines) {
  for (ModelSpec& model : models) {
    if (model.profile.empty()) model.profile = model.name;
  }
  for (const PipelineSpec& pipeline : pipelines) {
    for (const StageSpec& stage : pipeline.stages) {
      const std::string name = stage_name(pipeline.whole.name, stage.model);
      auto part = std::ranges::find(models, name, &ModelSpec::name);
      if (part == models.end()) {
        const auto own = std::ranges::find(models, stage.model, &ModelSpec::name);
        ModelSpec spec = pipeline.whole;
        spec.name = name;
        spec.profile = own == models.end() ? stage.model : own->profile;
        spec.max_queue = 0;
        part = models.insert(part, std::move(spec));
      }
      part->max_queue = std::min(part->max_queue + pipeline.whole.max_queue, 1 << 29);
    }
  }
  return models;
}

std::vector<Duration> time_needed_after(const PipelineSpec& pipeline,
                                        const std::function<Duration(int stage)>& budget_of) {
  std::vector<Duration> needed(pipeline.stages.size());
  for (int stage = static_cast<int>(needed.size()) - 1; stage >= 0; --stage) {
    for (const int earlier : pipeline.stages[stage].after) {
      needed[earlier] = std::max(needed[earlier], budget_of(stage) + needed[stage]);
    }
  }
  return needed;
}

}  // namespace cotenant
