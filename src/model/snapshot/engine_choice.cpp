#include "model/snapshot/engine_choice.h"

#include "config/declaration.h"
#include "config/hub_source.h"

namespace cotenant {

const EngineManifest& engine_of(const ModelConfig& config) {
  if (is_hub_model(config)) return choose_engine("model.onnx", "");
  return choose_engine(config.path, config.declaration ? config.declaration->platform : "");
}

EngineOptions engine_options_of(const ModelConfig& config) {
  EngineOptions options;
  // As Triton's ONNX Runtime back end reads `optimization { graph { level } }`.
  const int level = config.declaration ? config.declaration->graph_level : 0;
  if (level == -1) options["graph_optimization"] = "basic";
  if (level == 1) options["graph_optimization"] = "extended";
  if (level == 2) options["graph_optimization"] = "none";
  for (const auto& [name, value, origin] : config.engine_options) {
    options[name] = engine_of(config).checked_option(name, value, origin);
  }
  return options;
}

}  // namespace cotenant
