#pragma once

#include "config/yaml_section.h"
#include "repository/config_file.h"

namespace cotenant::repository {

// The settings of a configuration file's model that `parameters` give, for the same reader.
// Parameters that are none of `keys` are added to `ignored`. A forwarded model's other parameters
// are its server's, so only misspellings of one of `keys` are added. A Python model's are its own.
YamlSection read_parameters(const ConfigFile& file, std::vector<std::string> keys,
                            bool is_forwarded, std::vector<std::string>& ignored);

}  // namespace cotenant::repository
