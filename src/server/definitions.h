#pragma once

#include <memory>
#include <vector>

#include "config/model_source.h"
#include "model/model.h"
#include "policy/profile.h"
#include "server/pipeline.h"

namespace cotenant {

// One version of a model, ready to be given requests. It has either a model or an upstream.
struct ServedVersion {
  std::string planned_name;  // The newest version has the model's name, and others NAME/VERSION.
  Description description;
  std::shared_ptr<Model> model;
  std::vector<ProfileRow> profile;
  RequestMix mix;                // Empty if none is known.
  uint64_t same_timings_as = 0;  // The id of the model whose profile it took over, if any.
  std::shared_ptr<Queue> upstream;
};

// A definition, loaded.
struct LoadedDefinition {
  Definition definition;
  std::string stamp;  // Of its settings and its files. Empty if they cannot be compared.
  std::vector<ServedVersion> versions;
};

// What a server serves at one time, or would after a change, in the order of loading. Copies share
// what is loaded.
class DefinitionSet {
 public:
  DefinitionSet() = default;
  explicit DefinitionSet(std::vector<std::shared_ptr<LoadedDefinition>> all)
      : all_(std::move(all)) {}

  const std::vector<std::shared_ptr<LoadedDefinition>>& all() const { return all_; }
  std::shared_ptr<LoadedDefinition> find(const std::string& name) const;
  bool runs_models() const;

  // In place of any of that name.
  void put(std::shared_ptr<LoadedDefinition> loaded);

  // The pipelines that use it go too. Returns their names.
  std::vector<std::string> remove(const std::string& name);

  std::vector<std::string> pipelines_using(const std::string& model) const;

  // These throw InputError if a stage's model is missing, or does not suit the pipeline.
  std::vector<const ServedVersion*> stages_of(const PipelineConfig& pipeline) const;
  PipelineGraph wire(const PipelineConfig& pipeline) const;

 private:
  std::vector<std::shared_ptr<LoadedDefinition>> all_;
};

}  // namespace cotenant
