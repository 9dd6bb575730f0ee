#pragma once

#include <span>

#include "cli/command.h"
#include "config/config.h"

namespace cotenant::cli {

// Whether a word of the command line stands for one model, and not for a configuration or a
// repository: a file that an engine reads, a hub name, or a folder in the hub's layout.
bool names_model(const std::string& word);

// The flags that give settings to the models that a command line names in place of a configuration.
class ModelArguments {
 public:
  void declare(Arguments& arguments);

  // The configuration of these models. Throws InputError, also if there are flags and no model.
  Config config_of_models(std::span<const std::string> words) const;

  // As config_of_models(), or else the configuration in the one file that is named. No words make
  // an empty configuration.
  Config read(std::span<const std::string> words, ListsModels lists = ListsModels::kMust) const;

 private:
  // A flag, the key of a model that it sets, and its values: none, one for all, or one for each.
  struct Setting {
    std::string flag;
    std::string key;
    const char* placeholder;
    const char* help;
    std::vector<std::string> values;
  };

  void check_counts(size_t models) const;
  ModelConfig model_at(std::span<const std::string> words, size_t index) const;

  std::vector<Setting> settings_ = {
      {"--slo-ms", "slo_ms", "MS", "A MODEL's latency objective"},
      {"--name", "name", "NAME", "A MODEL's name (default: that of its file, folder or hub page)"},
      {"--rate", "rate", "R", "The requests a second to expect for a MODEL"},
      {"--max-batch", "max_batch", "N", "Let a MODEL's requests share batches of this many rows"},
      {"--sample-inputs", "sample_inputs", "FILE", "Typical requests for a MODEL"}};
};

// For the end of --help.
inline constexpr const char* kAboutModelArguments =
    "A MODEL is a .onnx, .pt2, .pt or .py file, hf://ORG/NAME[@REVISION], or a folder in the\n"
    "layout of the Hugging Face hub. Give each of its flags once for all the models, or once for\n"
    "each in the same order.";

}  // namespace cotenant::cli
