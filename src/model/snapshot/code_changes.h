#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "model/snapshot/code_files.h"

// Tells the owner's changes to a Python model's files from what models write themselves, which
// would otherwise have a model loaded again without end. Thread-safe.
namespace cotenant {

// Where a model's process notes each path before it writes there: resolved, and ended by a zero.
std::string journal_of_writes();

// Those of find_code_files() that no model wrote.
CodeFiles owners_files(const ModelConfig& config);

using FileStamps = std::map<std::filesystem::path, std::string>;
FileStamps stamps_of(const std::vector<std::filesystem::path>& files);

// A number that changes whenever the owner adds, changes or removes one of those files.
uint64_t code_generation(const ModelConfig& config);

// For after a trial, with the stamps of the data from before it. Native libraries keep no journal,
// so a file that changes in two trials in a row counts as the model's. Returns the others' stamps.
FileStamps note_trial(const ModelConfig& config, const FileStamps& before);

}  // namespace cotenant
