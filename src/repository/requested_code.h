#pragma once

#include "repository/config_file.h"

namespace cotenant::repository {

// Code never comes from a request. So a configuration that does may have a Python model run only
// from the file, and in the environment, that the stored one names. Throws InputError.
void check_requested_code(const ConfigFile& file, int64_t version,
                          const std::filesystem::path& code);

}  // namespace cotenant::repository
