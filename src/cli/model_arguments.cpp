#include "cli/model_arguments.h"

#include <algorithm>

#include "config/config_sections.h"
#include "config/hub_source.h"
#include "util/log.h"
#include "util/plural.h"
#include "util/text.h"
#include "worker/engines/table.h"

namespace cotenant::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCommandLine = "the command line";  // It stands where a file's name would.

fs::file_type type_at(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored).type();
}

bool is_there(const fs::path& path) { return type_at(path) != fs::file_type::not_found; }

bool has_ending_of_model(const std::string& word) {
  const std::string ending = lowercase(fs::path(word).extension().string());
  return std::ranges::any_of(engine_table(), [&](const EngineManifest& engine) {
    return std::ranges::count(engine.endings, ending) > 0;
  });
}

// A Triton repository may have any file beside its models' folders.
bool is_folder_of_hub_model(const fs::path& folder) {
  if (is_there(folder / kConfigInFolder)) return false;
  if (!is_there(folder / "config.json") && !is_there(folder / "modules.json")) return false;
  std::error_code ignored;
  return std::ranges::none_of(fs::directory_iterator(folder, ignored), [](const fs::path& child) {
    return is_there(child / "config.pbtxt") || is_there(child / "1");
  });
}

// ORG/NAME[@REVISION], where there is no folder ORG, so that it is no misspelt path.
bool is_bare_hub_name(const std::string& word) {
  const std::vector<std::string_view> parts = split(split(word, '@').front(), '/');
  const auto is_part_of_name = [](std::string_view part) {
    return !part.empty() && part[0] != '.' && std::ranges::all_of(part, [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    });
  };
  const std::string ending = lowercase(fs::path(word).extension().string());
  return parts.size() == 2 && std::ranges::all_of(parts, is_part_of_name) && !is_there(parts[0]) &&
         !has_ending_of_model(word) && ending != ".yaml" && ending != ".yml" && ending != ".json";
}

// The hub's name for what a browser's address or a bare name stands for, or else the word itself.
std::string path_of(const std::string& word) {
  constexpr std::string_view kSite = "https://huggingface.co/";
  if (word.starts_with(kSite)) return std::string(kHubPrefix) + word.substr(kSite.size());
  return is_bare_hub_name(word) ? std::string(kHubPrefix) + word : word;
}

std::string default_name(const std::string& path) {
  if (is_hub_name(path)) {
    std::string_view name = split(path, '@').front();
    while (name.ends_with('/')) name.remove_suffix(1);
    return std::string(split(name, '/').back());
  }
  if (type_at(path) != fs::file_type::directory) return fs::path(path).stem();
  return (fs::absolute(path) / "").lexically_normal().parent_path().filename();
}

}  // namespace

bool names_model(const std::string& word) {
  if (word.empty()) return false;
  if (is_hub_name(word)) return true;
  if (type_at(word) == fs::file_type::directory) return is_folder_of_hub_model(word);
  return has_ending_of_model(word) || path_of(word) != word;
}

void ModelArguments::declare(Arguments& arguments) {
  for (Setting& setting : settings_) {
    arguments.add(setting.flag, setting.values, setting.help).shown_as(setting.placeholder);
  }
}

ModelConfig ModelArguments::model_at(std::span<const std::string> words, size_t index) const {
  const std::string& word = words[index];
  const std::string path = path_of(word);
  if (path != word) log::info("there is no file {}, so it stands for {}", word, path);
  // YamlSection takes the first of two entries with one key.
  const Origin line{kCommandLine};
  std::vector<YamlValue> entries;
  for (const Setting& setting : settings_) {
    if (setting.values.empty()) continue;
    const std::string& value = setting.values[index % setting.values.size()];
    entries.push_back(YamlValue::of_text(setting.key, value, {setting.flag}));
  }
  entries.push_back(YamlValue::of_text("name", default_name(path), {word}));
  entries.push_back(YamlValue::of_text("path", path, line));
  ModelConfig model = read_model(YamlSection(line, std::move(entries)), {word});
  model.path_origin = model.origin;
  model.fingerprint = path;
  return model;
}

void ModelArguments::check_counts(size_t models) const {
  for (const Setting& setting : settings_) {
    const size_t given = setting.values.size();
    if (given > 0 && models == 0) {
      throw InputError(
          "{}: is for a model that the command line names, which is a .onnx, .pt2, .pt or .py "
          "file, hf://ORG/NAME or a folder with a config.json; in a configuration, set `{}`",
          setting.flag, setting.key);
    }
    if (given > 1 && given != models) {
      throw InputError("{}: is given {} times for {}; give it once, or once for each", setting.flag,
                       given, counted(models, "model"));
    }
  }
}

Config ModelArguments::config_of_models(std::span<const std::string> words) const {
  check_counts(words.size());
  Config config{.file = kCommandLine};
  for (size_t index = 0; index < words.size(); ++index) {
    ModelConfig model = model_at(words, index);
    for (const ModelConfig& earlier : config.models) {
      if (earlier.spec.name != model.spec.name) continue;
      throw InputError("{} and {} would both be named '{}'; give --name once for each model",
                       earlier.origin.text(), words[index], model.spec.name);
    }
    config.models.push_back(std::move(model));
  }
  return config;
}

Config ModelArguments::read(std::span<const std::string> words, ListsModels lists) const {
  const auto other = std::ranges::find_if_not(words, names_model);
  if (other == words.end()) return config_of_models(words);
  if (words.size() > 1) {
    throw InputError("{}: {}; name either one configuration, or only models", *other,
                     is_there(*other) ? "is not a model" : "there is no such file");
  }
  check_counts(0);
  return read_config(*other, lists);
}

}  // namespace cotenant::cli
