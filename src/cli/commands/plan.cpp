#include <algorithm>
#include <cstdio>

#include "cli/command.h"
#include "cli/model_arguments.h"
#include "cli/profiling.h"
#include "cli/verifying.h"
#include "cli/what_if.h"
#include "config/plan_json.h"
#include "device/resolve.h"
#include "planning/assumed.h"
#include "planning/checked/checked_plan.h"
#include "planning/input.h"
#include "planning/picture.h"
#include "policy/arrangement.h"
#include "policy/planner/services.h"
#include "util/json.h"
#include "util/log.h"
#include "util/text.h"
#include "verify/report.h"

namespace cotenant::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kVerifySeconds = 60;

void print(const Json& json) { fmt::print("{}\n", json_text(json, 2)); }

// An SLO in milliseconds, or as a multiple of the configured one.
struct SweptSlo {
  explicit SweptSlo(const std::string& word) {
    const std::string lower = lowercase(trim(word));
    relative = lower.ends_with('x');
    const size_t unit = relative ? 1 : lower.ends_with("ms") ? 2 : 0;
    value = parse_number(trim(lower.substr(0, lower.size() - unit))).value_or(0);
    if (value < 1e-3 || value > 1e9) {
      throw InputError(
          "--sweep-slo: '{}' is neither milliseconds, as in 50, nor a factor, as in 2x", word);
    }
  }

  double value;
  bool relative;
};

class PlanCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments
        .add("config", words_,
             "The configuration with profiles and rates, a recording, or else models, which are "
             "profiled first")
        .required()
        .shown_as("CONFIG | MODEL");
    named_.declare(arguments);
    arguments.add("--policy", policy_, "How to plan; by default the configuration's, or best")
        .one_of(planning_policies());
    arguments
        .add("--sweep-slo", sweep_,
             "Show the devices that each of these SLOs needs: milliseconds (50,100) or factors on "
             "the configured ones (0.5x,2x)")
        .comma_separated()
        .shown_as("SLO,...");
    arguments.add("--model", swept_model_, "Sweep only this model's or pipeline's SLO")
        .shown_as("NAME");
    what_if_.declare(arguments);
    arguments.flag("--verify", verify_,
                   "Serve the plan on this machine under its traffic, and print promised beside "
                   "measured");
    arguments.add("--seconds", seconds_, "How long --verify sends requests (default: 60)")
        .range(0.1, 1e6)
        .shown_as("S");
    arguments.flag("--json", json_, "Print JSON, which `planning.plan` can name");
    arguments.footer(fmt::format(
        "Exits with 3 if no plan meets the SLOs, and with 4 if --verify finds that the plan does "
        "not hold.\n\n{}",
        kAboutModelArguments));
  }

  int run() override {
    check_flags();
    const std::vector<SweptSlo> slos(sweep_.begin(), sweep_.end());
    Config config = named_.read(words_);
    PrivateFile profiles("");
    if (names_model(words_.front())) {
      resolve_real_devices(config);
      profiles.append(measure_profiles(config).profile_csv);
      config.profiles = profiles.path();
    }
    std::optional<PlanVerifier> verifier;
    if (verify_) verifier.emplace(config);
    PlanInput input = read_plan_input(config);
    what_if_.apply(input);
    if (policy_) input.policy = *policy_;
    for (const ModelSpec* spec : services_of(input)) {
      if (spec->slo_ms && spec->rate == 0 && spec->arrivals.empty()) {
        log::warn("'{}' has no rate, so it is planned for a light load", spec->name);
      }
    }
    if (!slos.empty()) return sweep(input, slos);

    const bool verifies_saved_plan = verify_ && !policy_ && !config.planning.plan.empty();
    if (verifies_saved_plan) {
      log::info("verifying {}, which `planning.plan` names", config.planning.plan.string());
    }
    const PlanResult result = verifies_saved_plan
                                  ? PlanResult{.plan = load_plan(config.planning.plan, input)}
                                  : plan_and_report(input);
    if (!result.plan) {
      if (json_) print(obstacles_json(input, result.obstacles));
      return kNoPlan;
    }
    Json json;
    describe(input, *result.plan, json);
    const int status = verifier ? check_live(*verifier, input, *result.plan, json) : kSuccess;
    if (json_) print(json);
    return status;
  }

 private:
  void check_flags() const {
    if (swept_model_ && sweep_.empty()) throw InputError("--model needs --sweep-slo");
    if (seconds_ && !verify_) throw InputError("--seconds needs --verify");
    if (verify_ && !sweep_.empty()) throw InputError("give --verify or --sweep-slo, not both");
    if (verify_ && what_if_.devices) {
      throw InputError("--verify serves on the configured devices, so it cannot go with --devices");
    }
  }

  // Like describe(), it prints text at once, or else adds to `json`.
  int check_live(const PlanVerifier& verifier, const PlanInput& input, const Plan& plan,
                 Json& json) const {
    std::fflush(stdout);
    const verify::Verification result =
        verifier.run(input, plan, from_seconds(seconds_.value_or(kVerifySeconds)));
    if (json_) {
      json["verify"] = verify::report_json(result);
    } else {
      fmt::print("\n{}", verify::report_text(result));
    }
    return result.holds() ? kSuccess : kPlanMissed;
  }

  void describe(const PlanInput& input, const Plan& plan, Json& json) const {
    const std::vector<ModelForecast> models = forecast(input, plan);
    const int bound = device_lower_bound(input);
    const std::vector<ArrangementForecast> arrangements = forecast_arrangements(input);
    if (json_) {
      json = plan_to_json(plan, input.devices);
      json["policy"] = input.policy;
      json["lower_bound"] = bound;
      for (const ReservedRoom& room : input.reservations) {
        if (room.model.empty()) continue;
        json["upstream"][room.model] = {
            {"device", room.device}, {"units", room.units}, {"memory_mib", room.memory_mib}};
      }
      for (const ModelForecast& model : models) {
        json["forecast"][model.name] = {{"tail_ms", model.tail_ms},
                                        {"attainment", model.attainment},
                                        {"headroom", model.headroom - 1}};
      }
      for (const auto& [arrangement, factor] : arrangements) {
        json["arrangements"][name_of(arrangement)] = {{"rate_factor", factor}};
      }
      json["assumptions"] = assumptions_json(assumptions(input));
    } else {
      fmt::print("{}\n{}\n", draw_plan(input, plan), forecast_table(models));
      fmt::print("{}", assumptions_text(assumptions(input)));
      fmt::print("{}", arrangement_line(input, plan, arrangements));
      fmt::print("Tail latency and on time are simulated; headroom in rate is estimated.\n");
      fmt::print("Devices: {} of {}, by `{}`. No plan holds every SLO on fewer than {}.\n",
                 plan.devices.size(), device_count(input.devices), input.policy, bound);
    }
    for (const ModelForecast& model : models) {
      if (input.policy != "best" && model.slo_ms && 100 * model.attainment < model.percentile) {
        log::warn("`{}` does not size for bursts: '{}' is on time for {:.1f}% in simulation",
                  input.policy, model.name, 100 * model.attainment);
      }
    }
  }

  static Json obstacles_json(const PlanInput& input, const std::vector<Obstacle>& obstacles) {
    Json json = {{"version", 1}, {"policy", input.policy}, {"obstacles", Json::array()}};
    for (const Obstacle& obstacle : obstacles) {
      json["obstacles"].push_back({{"model", obstacle.model},
                                   {"message", obstacle.message},
                                   {"slo_ms", or_null(obstacle.slo_ms)},
                                   {"rate_factor", or_null(obstacle.rate_factor)},
                                   {"devices", or_null(obstacle.devices)}});
    }
    return json;
  }

  PlanInput with_slo(PlanInput input, const SweptSlo& slo) const {
    std::vector<std::string> names;
    bool changed = false;
    for (ModelSpec* spec : services_of(input)) {
      names.push_back(spec->name);
      if (swept_model_ && spec->name != *swept_model_) continue;
      if (!spec->slo_ms && (slo.relative || !swept_model_)) continue;
      spec->slo_ms = slo.relative ? *spec->slo_ms * slo.value : slo.value;
      changed = true;
    }
    if (swept_model_ && std::ranges::count(names, *swept_model_) == 0) {
      throw InputError("--model: there is no '{}'{}", *swept_model_,
                       suggestion(*swept_model_, names));
    }
    if (!changed)
      throw InputError("--sweep-slo: there is no slo_ms in {} to change", words_.front());
    return input;
  }

  int sweep(const PlanInput& input, const std::vector<SweptSlo>& slos) const {
    Json json = {{"version", 1}, {"policy", input.policy}, {"sweep", Json::array()}};
    std::vector<std::vector<std::string>> rows = {{"SLO", "devices", "lower bound", ""}};
    const int available = device_count(input.devices);
    for (const SweptSlo& slo : slos) {
      const PlanInput changed = with_slo(input, slo);
      const std::optional<int> needed = devices_needed(changed, checked_options());
      const auto bound = needed ? std::optional(device_lower_bound(changed)) : std::nullopt;
      json["sweep"].push_back({{slo.relative ? "slo_factor" : "slo_ms", slo.value},
                               {"devices", or_null(needed)},
                               {"lower_bound", or_null(bound)}});
      const std::string note = !needed ? "no plan"
                               : *needed > available
                                   ? fmt::format("more than the {} listed", available)
                                   : "";
      rows.push_back({fmt::format("{:g}{}", slo.value, slo.relative ? "x" : " ms"),
                      needed ? fmt::to_string(*needed) : "-", bound ? fmt::to_string(*bound) : "-",
                      note});
    }
    if (json_) {
      print(json);
    } else {
      fmt::print("{}", format_table(rows));
    }
    return kSuccess;
  }

  std::vector<std::string> words_;
  ModelArguments named_;
  std::optional<std::string> policy_;
  std::vector<std::string> sweep_;
  std::optional<std::string> swept_model_;
  WhatIf what_if_;
  bool verify_ = false;
  std::optional<double> seconds_;
  bool json_ = false;
};

const Registration kPlan("plan", "Find the fewest devices that hold every SLO",
                         std::make_unique<PlanCommand>());

}  // namespace
}  // namespace cotenant::cli
