#pragma once

#include <filesystem>

#include "record/recording.h"

// A recording as files: cotenant.yaml, profiles.csv, perhaps pairs.csv, and the request logs.
namespace cotenant::record {

// Throws InputError unless the folder can be made, is empty, or holds only an earlier recording
// that nobody has edited.
void check_folder(const std::filesystem::path& folder);

// Checks the folder, and replaces what it holds.
void write_folder(const std::filesystem::path& folder, const Recording& recording);

}  // namespace cotenant::record
