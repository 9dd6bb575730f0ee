#include "config/config.h"

#include "config/config_sections.h"
#include "util/signals.h"

namespace cotenant {
namespace {

PlanningConfig read_planning(const YamlValue& value) {
  const YamlSection section(value, {"policy", "plan", "replan", "period_s"});
  PlanningConfig planning;
  const std::vector<std::string> policies = {"best", "elastic", "sbp", "gslice", "turns"};
  if (const auto v = section.find("policy")) planning.policy = policies[v->choice(policies)];
  if (const auto v = section.find("plan")) {
    planning.plan = v->path();
    planning.plan_origin = v->origin();
  }
  if (const auto v = section.find("replan")) planning.replan = v->boolean();
  if (const auto v = section.find("period_s")) planning.period = from_seconds(v->number(0.5, 1e6));
  return planning;
}

void read_governor(const YamlSection& section, GovernorSettings& governor) {
  const auto seconds = [&](const char* key, double least, double most, Duration& setting) {
    if (const auto v = section.find(key)) setting = from_seconds(v->number(least, most));
  };
  if (const auto v = section.find("policy")) {
    governor.policy = static_cast<TrainingPolicy>(v->choice(training_policy_names()));
  }
  if (const auto v = section.find("share")) governor.share = v->positive(1);
  seconds("max_pause_s", 0.5, 1e6, governor.max_pause);
  seconds("inner_period_s", 0.05, 1e6, governor.inner_period);
  seconds("outer_period_s", 0.05, 1e6, governor.outer_period);
  seconds("iteration_s", 0.001, 60, governor.iteration);
}

TrainingConfig read_training(const YamlValue& value) {
  const YamlSection section(
      value,
      {"policy", "os_priority", "isolation", "share", "group", "memory", "memory_reserve",
       "stop_signal", "grace_s", "max_pause_s", "inner_period_s", "outer_period_s", "iteration_s"});
  TrainingConfig training;
  read_governor(section, training.governor);
  if (const auto v = section.find("os_priority")) training.os_priority = v->boolean();
  if (const auto v = section.find("isolation")) {
    training.isolation = static_cast<Isolation>(v->choice({"mps", "time"}));
  }
  if (const auto v = section.find("group")) {
    training.group = v->text();
    training.group_origin = v->origin();
  }
  if (const auto v = section.find("memory")) training.memory = v->bytes();
  if (const auto v = section.find("memory_reserve")) training.memory_reserve = v->bytes();
  if (const auto v = section.find("stop_signal")) {
    const std::optional<int> signal = parse_signal(v->text());
    if (!signal) v->fail(fmt::format("expected a signal such as SIGTERM, found '{}'", v->text()));
    training.stop_signal = *signal;
  }
  if (const auto v = section.find("grace_s")) training.grace = from_seconds(v->number(0, 1e6));
  return training;
}

ServerConfig read_server(const YamlValue& value) {
  const YamlSection section(value, {"max_body", "idle_timeout_s", "drain_timeout_s"});
  ServerConfig server;
  if (const auto v = section.find("max_body")) {
    server.max_body = v->bytes();
    if (server.max_body == 0) v->fail("must be above 0");
  }
  if (const auto v = section.find("idle_timeout_s")) {
    server.idle_timeout = from_seconds(v->positive(1e6));
  }
  if (const auto v = section.find("drain_timeout_s")) {
    server.drain_timeout = from_seconds(v->number(0, 1e6));
  }
  return server;
}

void check_names_differ(const Config& config) {
  std::map<std::string, int> lines;
  const auto claim = [&](const std::string& name, const Origin& origin) {
    const auto [first, is_new] = lines.emplace(name, origin.line);
    if (is_new) return;
    throw InputError("{}: name: '{}' is already used on line {}", origin.text(), name,
                     first->second);
  };
  for (const ModelConfig& model : config.models) claim(model.spec.name, model.origin);
  for (const PipelineConfig& pipeline : config.pipelines) {
    claim(pipeline.spec.whole.name, pipeline.origin);
  }
}

}  // namespace

Config read_config(const std::filesystem::path& file) {
  const YamlSection top(YamlValue::read(file),
                        {"devices", "profiles", "pairs", "models", "pipelines", "planning",
                         "training", "server", "simulation"});
  Config config;
  config.file = file;
  if (const auto v = top.find("devices")) config.devices = read_devices(*v);
  if (const auto v = top.find("profiles")) {
    config.profiles = v->path();
    config.profiles_origin = v->origin();
  }
  if (const auto v = top.find("pairs")) config.pairs = v->path();

  const YamlValue models = top.get("models");
  for (const YamlValue& model : models.list()) config.models.push_back(read_model(model));
  if (config.models.empty()) models.fail("list at least one model");
  if (const auto v = top.find("pipelines")) {
    for (const YamlValue& pipeline : v->list()) {
      config.pipelines.push_back(read_pipeline(pipeline, config.models));
    }
  }
  check_names_differ(config);

  if (const auto v = top.find("planning")) config.planning = read_planning(*v);
  if (const auto v = top.find("training")) config.training = read_training(*v);
  if (const auto v = top.find("server")) config.server = read_server(*v);
  return config;
}

}  // namespace cotenant
