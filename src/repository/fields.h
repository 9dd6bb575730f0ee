#pragma once

#include "config/declaration.h"
#include "repository/config_file.h"

// Translates the fields of a Triton model configuration into our settings. All of these throw
// InputError.
namespace cotenant::repository {

inline constexpr const char* kForwardIt =
    "cotenant does not do this itself; give the model an `upstream` parameter, the URL of a server "
    "that does";

// Its tensors, labels and batch axis. `platform` and `ignored` are left to the caller.
Declaration read_declaration(const ConfigFile& file);

// The tensors and the batching of a message that no file holds.
Declaration read_interface(const inference::ModelConfig& message, const MessageLocation& top);

// Refuses sequence and decoupled models.
void refuse_other_protocols(const inference::ModelConfig& message, const MessageLocation& top);

// Refuses fields that would change what requests or answers mean. Another server honours most of
// them for a model that is forwarded.
void refuse_changes_of_meaning(const ConfigFile& file, bool is_forwarded);

// The fields that only tune Triton.
std::vector<std::string> ignored_tuning(const ConfigFile& file);

// The stored versions that the version policy picks, newest first. Those that it names but are not
// stored are added to `ignored`.
std::vector<int64_t> chosen_versions(const ConfigFile& file, std::vector<int64_t> stored,
                                     std::vector<std::string>& ignored);

}  // namespace cotenant::repository
