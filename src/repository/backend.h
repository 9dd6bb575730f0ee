#pragma once

#include "repository/config_file.h"

// Which kind of model a folder holds, and in which file.
namespace cotenant::repository {

struct Backend {
  std::string name;
  std::string platform;  // Empty for one that has none.
  std::string file;      // In a version's folder, unless the configuration names another.
  bool is_native = false;
  bool runs_code = false;
};

// From `backend` or `platform`, or else from the version's files. Its name is empty if nothing
// tells. Throws InputError if the two fields disagree.
Backend find_backend(const ConfigFile& file, int64_t version);

// Whether the newest version is a Python model. False if find_backend() would throw.
bool is_python_model(const ConfigFile& file);

// The file to load. Throws InputError if there is none, or if no engine of ours runs it.
std::filesystem::path find_model_file(const ConfigFile& file, const Backend& backend,
                                      int64_t version);

}  // namespace cotenant::repository
