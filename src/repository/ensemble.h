#pragma once

#include "config/declaration.h"
#include "config/model_config.h"
#include "repository/config_file.h"

namespace cotenant::repository {

bool is_ensemble(const inference::ModelConfig& message);

// Fills in the pipeline's stages and wiring from an ensemble's steps, in an order in which they can
// run. A step that is itself an ensemble of this repository gives its own steps, and adds to the
// fingerprint, and to the declaration the labels of outputs that have none. Throws InputError.
void read_steps(const ConfigFile& file, PipelineConfig& pipeline, Declaration& declaration);

}  // namespace cotenant::repository
