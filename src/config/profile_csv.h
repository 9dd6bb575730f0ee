#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "policy/profile.h"

// The profile CSV. docs/files.md has its columns.
namespace cotenant {

// These throw InputError, naming the line and the column.
std::vector<ProfileRow> read_profile_rows(const std::filesystem::path& path);
Profiles read_profiles(const std::filesystem::path& path);

// The file's content. Of the optional columns it has those that some row uses.
std::string format_profile_csv(const std::vector<ProfileRow>& rows);

}  // namespace cotenant
