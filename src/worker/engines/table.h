#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "util/error.h"

// What is known of the engines without loading one.
namespace cotenant {

using EngineOptions = std::map<std::string, std::string>;

struct EngineOptionSpec {
  std::string name;
  std::vector<std::string> values;  // In lower case. Empty allows any text.
};

// A row of the table: one format of one engine. It is in manifest.inc, in that engine's folder.
struct EngineManifest {
  std::string name;    // Its plug-in is engine-NAME.so, or the file in $COTENANT_NAME_ENGINE.
  std::string format;  // What people call its files.

  std::vector<std::string> endings;  // Of its files, in lower case.
  bool is_default = false;           // It gets the files whose ending no engine has.

  // Triton's names for it, and for the model's file in a version's folder.
  std::string platform;
  std::string backend;
  std::string repository_file;

  // Its files are ONNX messages. Those may have external data and operator libraries.
  bool reads_onnx = false;

  // Its files do not say what they take, so it is given the shapes of `sample_inputs`.
  bool needs_sampled_inputs = false;

  // Its models are the owner's code. Each has a worker to itself, and answers each request apart.
  bool runs_code = false;

  std::vector<EngineOptionSpec> options;

  std::string advice_if_missing;  // What to do if its plug-in is not there.

  std::filesystem::path plugin_file() const;

  // Empty if its plug-in is there.
  std::string why_missing() const;

  // Returns the value as the engine takes it. Throws InputError, naming `origin`, if the engine has
  // no such option or value.
  std::string checked_option(const std::string& option, const std::string& value,
                             const Origin& origin) const;
};

// In the order of their folders' names.
const std::vector<EngineManifest>& engine_table();

// Null if no engine has that platform.
const EngineManifest* find_engine(const std::string& platform);

// The engine of `platform` if there is one, whatever the file's ending, and otherwise the ending's.
const EngineManifest& choose_engine(const std::filesystem::path& file,
                                    const std::string& platform = "");

}  // namespace cotenant
