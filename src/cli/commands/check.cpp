#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <iterator>

#include "cli/command.h"
#include "cli/model_arguments.h"
#include "repository/repository.h"
#include "server/verdicts.h"
#include "util/json.h"
#include "util/text.h"

namespace cotenant::cli {
namespace {

void print_json(const std::map<std::string, Verdict>& verdicts) {
  nlohmann::ordered_json json = {{"version", 1}};
  for (const auto& [name, verdict] : verdicts) {
    json["models"][name] = {{"status", name_of(verdict.status)},
                            {"platform", verdict.platform},
                            {"versions", verdict.versions},
                            {"ignored", verdict.ignored},
                            {"detail", verdict.detail}};
  }
  fmt::print("{}\n", json_text(json, 2));
}

void print_table(const std::map<std::string, Verdict>& verdicts) {
  std::vector<std::vector<std::string>> rows = {{"model", "status", "platform", "versions", ""}};
  for (const auto& [name, verdict] : verdicts) {
    const bool is_refused = verdict.status == Verdict::Status::kRefused;
    rows.push_back({printable(name), std::string(name_of(verdict.status)),
                    printable(verdict.platform),
                    fmt::format("{}", fmt::join(verdict.versions, ",")),
                    is_refused ? "" : printable(verdict.detail)});
  }
  fmt::print("{}", format_table(rows));
}

class Check : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("path", paths_, "A model repository, a configuration file or a MODEL")
        .shown_as("PATH");
    named_.declare(arguments);
    arguments.add("--model-repository", repositories_, "A model repository, as for serve")
        .shown_as("DIR");
    arguments.flag("--json", json_, "Print one JSON object");
    arguments.footer(
        fmt::format("Each model is loaded and tried. The exit status is 2 if any is refused.\n\n{}",
                    kAboutModelArguments));
  }

  int run() override {
    std::vector<std::unique_ptr<ModelSource>> sources;
    std::vector<std::string> models;
    std::ranges::copy_if(paths_, std::back_inserter(models), names_model);
    Config config = named_.config_of_models(models);
    if (!models.empty()) sources.push_back(models_of_file(std::move(config)));
    for (const std::string& path : paths_) {
      if (names_model(path)) continue;
      if (!std::filesystem::exists(path)) {
        throw InputError("cannot list the models of {}: there is no such file or folder", path);
      }
      const bool is_file = !std::filesystem::is_directory(path);
      if (is_file && path.ends_with(".pbtxt")) {
        throw InputError("{}: name the repository, the folder that holds this model's", path);
      }
      sources.push_back(is_file ? models_of_file(read_config(path, ListsModels::kMay))
                                : models_of_repository(path));
    }
    for (const std::string& folder : repositories_) sources.push_back(models_of_repository(folder));
    if (sources.empty())
      throw InputError("name a model repository, a configuration file or a model");

    const std::map<std::string, Verdict> verdicts = judge_models(sources);
    if (verdicts.empty()) throw InputError("there is no model; each is a folder of the repository");
    if (json_) {
      print_json(verdicts);
    } else {
      print_table(verdicts);
    }
    std::fflush(stdout);
    int status = kSuccess;
    for (const auto& [name, verdict] : verdicts) {
      if (verdict.status != Verdict::Status::kRefused) continue;
      fmt::print(stderr, "{} is refused: {}\n", printable(name), printable(verdict.detail));
      status = kBadInput;
    }
    return status;
  }

 private:
  std::vector<std::string> paths_;
  ModelArguments named_;
  std::vector<std::string> repositories_;
  bool json_ = false;
};

const Registration kCheck("check",
                          "Say which models would be served, forwarded or refused, and why",
                          std::make_unique<Check>());

}  // namespace
}  // namespace cotenant::cli
