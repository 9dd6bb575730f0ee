#pragma once

#include "config/declaration.h"
#include "repository/backend.h"

namespace cotenant::repository {

// Fills in where and how an engine of ours runs the model: from `instance_group`, `optimization`,
// `model_operations` and `cc_model_filenames`. Throws InputError for what it would not heed.
void read_execution(const ConfigFile& file, const Backend& backend, int64_t version,
                    Declaration& declaration);

}  // namespace cotenant::repository
