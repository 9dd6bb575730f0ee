#include "verify/report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "planning/picture.h"
#include "util/json.h"
#include "util/text.h"

namespace cotenant::verify {
namespace {

using Json = nlohmann::ordered_json;

const char* word_for(Verdict verdict) {
  return verdict == Verdict::kHeld ? "held" : verdict == Verdict::kUnclear ? "unclear" : "missed";
}

double total_rate(const Verification& result) {
  double rate = 0;
  for (const Promise& promise : result.promises) rate += promise.spec.rate;
  return rate;
}

std::optional<double> times(std::optional<double> load, double rate) {
  return load ? std::optional(*load * rate) : std::nullopt;
}

std::string comparison_table(const Verification& result) {
  std::vector<std::vector<std::string>> rows = {{"model", "req/s", "requests", "SLO ms",
                                                 "promised tail", "measured tail", "promised %",
                                                 "measured %", "95% interval", ""}};
  for (size_t i = 0; i < result.promises.size(); ++i) {
    const Promise& promise = result.promises[i];
    const ModelSpec& spec = promise.spec;
    const Tally& tally = result.trials.front().tallies[i];
    const Interval interval = tally.interval();
    const auto measured = [&](const std::string& text) {
      return tally.requests() > 0 ? text : "-";
    };
    rows.push_back(
        {printable(spec.name), rate_text(spec.rate), fmt::to_string(tally.requests()),
         spec.slo_ms ? fmt::format("{:g}", *spec.slo_ms) : "-",
         fmt::format("{:.1f}", promise.tail_ms),
         measured(fmt::format("{:.1f}", tally.latency_ms(spec.percentile))),
         attainment_text(promise.attainment), measured(attainment_text(tally.attainment())),
         fmt::format("{} to {}", attainment_text(interval.low), attainment_text(interval.high)),
         word_for(tally.verdict(promise.goal))});
  }
  return format_table(rows);
}

// A percentile of 99 says nothing of fewer than 100 requests.
std::string scarcity_text(const Verification& result) {
  std::vector<std::string> names;
  for (size_t i = 0; i < result.promises.size(); ++i) {
    const ModelSpec& spec = result.promises[i].spec;
    const auto requests = static_cast<double>(result.trials.front().tallies[i].requests());
    if (requests * (100 - spec.percentile) < 100 - 1e-6) names.push_back(printable(spec.name));
  }
  if (names.empty()) return "";
  return fmt::format("Too few requests to show the percentile, without more --seconds: {}.\n",
                     fmt::join(names, ", "));
}

std::string highest_rate_text(const Verification& result) {
  const auto at = [&](double load) {
    return fmt::format("{} req/s ({:.3g}x)", rate_text(load * total_rate(result)), load);
  };
  const std::optional<double> held = result.highest_held();
  const std::optional<double> missed = result.lowest_missed();
  if (!held) return fmt::format("No rate held, down to {}.\n", at(*missed));
  return fmt::format("The highest rate that held is {}; {}.\n", at(*held),
                     missed ? at(*missed) + " did not" : "there was no time to try a higher one");
}

}  // namespace

std::string report_text(const Verification& result) {
  std::string text = "Served on this machine:\n" + comparison_table(result) + "\n";
  if (result.cuts_logs) text += "Both figures are for the busiest stretch of the request logs.\n";
  if (!result.not_sent.empty()) {
    text += printable(fmt::format("Not verified, since they reach another server: {}.",
                                  fmt::join(result.not_sent, ", "))) +
            "\n";
  }
  if (std::ranges::max(result.trials.front().tallies, {}, &Tally::requests).requests() == 0) {
    return text + "No request was due in that time. More --seconds would decide.\n";
  }
  text += scarcity_text(result) + highest_rate_text(result);
  switch (result.trials.front().verdict) {
    case Verdict::kHeld:
      return text + "The plan holds.\n";
    case Verdict::kUnclear:
      return text + "The plan fell short, but within the interval. More --seconds would decide.\n";
    case Verdict::kMissed:
      break;
  }
  return text + "The plan does not hold.\n";
}

Json report_json(const Verification& result) {
  const Trial& planned = result.trials.front();
  const std::optional<double> held = result.highest_held();
  Json json = {
      {"holds", result.holds()},        {"verdict", word_for(planned.verdict)},
      {"highest_load", or_null(held)},  {"highest_rate", or_null(times(held, total_rate(result)))},
      {"models", Json::object()},       {"trials", Json::array()},
      {"not_verified", result.not_sent}};
  for (size_t i = 0; i < result.promises.size(); ++i) {
    const Promise& promise = result.promises[i];
    const ModelSpec& spec = promise.spec;
    const Tally& tally = planned.tallies[i];
    const Interval interval = tally.interval();
    json["models"][spec.name] = {
        {"rate", spec.rate},
        {"slo_ms", or_null(spec.slo_ms)},
        {"percentile", spec.percentile},
        {"promised", {{"attainment", promise.attainment}, {"tail_ms", promise.tail_ms}}},
        {"measured",
         {{"attainment", tally.attainment()},
          {"interval", {interval.low, interval.high}},
          {"tail_ms", tally.latency_ms(spec.percentile)},
          {"requests", tally.requests()},
          {"errors", tally.failed()}}},
        {"verdict", word_for(tally.verdict(promise.goal))},
        {"highest_rate", or_null(times(held, spec.rate))}};
  }
  for (const Trial& trial : result.trials) {
    Json attainments = Json::object();
    for (size_t i = 0; i < result.promises.size(); ++i) {
      attainments[result.promises[i].spec.name] = trial.tallies[i].attainment();
    }
    json["trials"].push_back({{"load", trial.load},
                              {"held", trial.verdict == Verdict::kHeld},
                              {"attainment", attainments}});
  }
  return json;
}

}  // namespace cotenant::verify
