#include "model/hub/converter.h"

#include <map>

#include "config/hub_source.h"
#include "executor/executor.h"
#include "model/hub/converter_process.h"
#include "util/cache_folder.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/log.h"
#include "util/python.h"
#include "util/text.h"

namespace cotenant {
namespace {

constexpr Duration kTimeToListPackages = std::chrono::seconds(60);

// The converter's answer is the last line that it prints.
nlohmann::json answer_of(const ConverterRun& run) {
  const std::string_view output = trim(run.output);
  nlohmann::json answer =
      nlohmann::json::parse(output.substr(output.rfind('\n') + 1), nullptr, false);
  if (!answer.is_object()) {
    throw InputError("{} {} without an answer{}{}", python_program(), run.ending,
                     run.last_progress.empty() ? "" : ": ", run.last_progress);
  }
  if (const auto error = answer.find("error"); error != answer.end()) {
    throw InputError("{}", error->get<std::string>());
  }
  return answer;
}

HubModel hub_model_in(const nlohmann::json& answer) {
  static const std::map<std::string, HubTask> tasks = {
      {"embedding", HubTask::kEmbedding},
      {"reranking", HubTask::kReranking},
      {"text-classification", HubTask::kTextClassification},
      {"image-classification", HubTask::kImageClassification}};
  HubModel model{.folder = answer.at("folder").get<std::string>(),
                 .task = tasks.at(answer.at("task").get<std::string>()),
                 .revision = answer.at("revision").get<std::string>(),
                 .checked = answer.at("checked").get<std::string>()};
  if (model.task != HubTask::kImageClassification) {
    model.max_tokens = answer.at("max_tokens").get<int>();
    model.pad_id = answer.at("pad_id").get<int64_t>();
    model.skips_padding = answer.at("skips_padding").get<bool>();
  }
  return model;
}

}  // namespace

HubModel convert_hub_model(const ModelConfig& config, const std::function<bool()>& is_abandoned) {
  try {
    const std::optional<ConverterRun> run = run_converter(
        {absolute_source(config), "--cache", std::filesystem::absolute(cache_folder() / "hub")},
        [&](std::string_view line) { log::info("{}: {}", config.spec.name, line); }, is_abandoned);
    if (!run) throw ExecutionError(Fault::kCancelled, "the load was given up");
    return hub_model_in(answer_of(*run));
  } catch (const InputError& error) {
    throw InputError("{}: path: cannot load {}: {}", config.path_origin.text(),
                     config.path.string(), error.what());
  }
}

HubPackages find_hub_packages() {
  const Time end = clock_now() + kTimeToListPackages;
  const std::optional<ConverterRun> run = run_converter(
      {"--packages"}, [](std::string_view /*line*/) {}, [&] { return clock_now() > end; });
  if (!run) throw InputError("{} does not answer", python_program());
  const nlohmann::json answer = answer_of(*run);
  return {answer.at("python").get<std::string>(),
          answer.at("missing").get<std::vector<std::string>>(),
          answer.at("command").get<std::string>()};
}

}  // namespace cotenant
