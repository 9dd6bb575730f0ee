#include "planning/assumed.h"

#include <fmt/ranges.h>

#include <map>
#include <nlohmann/json.hpp>

#include "util/text.h"

namespace cotenant {

std::string assumptions_text(const std::vector<Assumptions>& models) {
  if (models.empty()) return "";
  std::vector<std::string> sentences;
  std::map<std::string, std::vector<std::string>> models_of;
  for (const Assumptions& assumed : models) {
    for (const std::string& sentence : assumed.sentences) {
      if (!models_of.contains(sentence)) sentences.push_back(sentence);
      models_of[sentence].push_back(printable(assumed.model));
    }
  }
  std::string of_all;
  std::string of_some;
  for (const std::string& sentence : sentences) {
    const std::vector<std::string>& names = models_of[sentence];
    if (names.size() == models.size()) {
      of_all += fmt::format("- {}\n", sentence);
    } else {
      of_some += fmt::format("- {}: {}\n", fmt::join(names, ", "), sentence);
    }
  }
  return "Assumed:\n" + of_all + of_some + "\n";
}

nlohmann::ordered_json assumptions_json(const std::vector<Assumptions>& models) {
  nlohmann::ordered_json json = nlohmann::ordered_json::object();
  for (const Assumptions& assumed : models) {
    json[assumed.model] = {{"has_mix", assumed.has_mix},
                           {"spread", assumed.spread},
                           {"margin", assumed.margin},
                           {"has_log", assumed.has_log},
                           {"interference", assumed.interference},
                           {"sentences", assumed.sentences}};
  }
  return json;
}

}  // namespace cotenant
