#include "policy/stages.h"

#include <algorithm>
#include <set>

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

PipelineSpec without_stages(const PipelineSpec& pipeline, const std::vector<bool>& elsewhere) {
  PipelineSpec kept{pipeline.whole};
  std::vector<std::set<int>>
      stand_ins;  // For each stage, the kept ones that its followers wait for.
  for (const StageSpec& stage : pipeline.stages) {
    std::set<int> after;
    for (const int earlier : stage.after)
      after.insert(stand_ins[earlier].begin(), stand_ins[earlier].end());
    if (elsewhere[stand_ins.size()]) {
      stand_ins.push_back(std::move(after));
      continue;
    }
    stand_ins.push_back({static_cast<int>(kept.stages.size())});
    kept.stages.push_back({stage.name, stage.model, {after.begin(), after.end()}});
  }
  kept.part_of_slo =
      static_cast<double>(kept.stages.size()) / static_cast<double>(pipeline.stages.size());
  if (kept.whole.slo_ms) *kept.whole.slo_ms *= kept.part_of_slo;
  return kept;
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
