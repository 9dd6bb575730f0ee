#include <fmt/ranges.h>
#include <unistd.h>

#include <span>
#include <thread>

#include "cli/command.h"
#include "cli/job_table.h"
#include "client/remote_model.h"
#include "util/error.h"
#include "util/json.h"
#include "util/text.h"

namespace cotenant::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string verdict(const Json& model) {
  const Json& recent = model.at("recent");
  if (model.at("ready") == false) return "NOT READY";
  if (model.at("slo_ms").is_null()) return "no SLO";
  if (recent.at("requests") == 0) return "idle";
  const bool held =
      100 * recent.at("attainment").get<double>() >= model.at("percentile").get<double>();
  return held ? "within SLO" : "MISSING SLO";
}

std::string model_table(const Json& models) {
  std::vector<std::vector<std::string>> rows = {
      {"model", "req/s", "p99 ms", "SLO ms", "on time", "since start", "requests", ""}};
  for (const auto& [name, model] : models.items()) {
    const Json& recent = model.at("recent");
    const bool idle = recent.at("requests") == 0;
    const auto percent = [](const Json& of) {
      return of.at("requests") == 0
                 ? "-"
                 : fmt::format("{:.2f}%", 100 * of.at("attainment").get<double>());
    };
    rows.push_back(
        {name, fmt::format("{:.1f}", model.at("rate").get<double>()),
         idle ? "-" : fmt::format("{:.1f}", recent.at("p99_ms").get<double>()),
         model.at("slo_ms").is_null() ? "-" : fmt::format("{:g}", model.at("slo_ms").get<double>()),
         percent(recent), percent(model), model.at("requests").dump(), verdict(model)});
  }
  return format_table(rows);
}

// Empty without a model on a GPU.
std::string graph_table(const Json& models) {
  std::vector<std::vector<std::string>> rows = {{"model", "CUDA graphs", "batches replayed", ""}};
  for (const auto& [name, model] : models.items()) {
    if (!model.contains("graphs")) continue;
    const Json& graphs = model.at("graphs");
    const double replayed = graphs.at("replayed_batches");
    const double all = replayed + graphs.at("launched_batches").get<double>();
    const int captured = graphs.at("captured");
    rows.push_back(
        {name,
         captured == 0 ? "none" : fmt::format("{} of {}", captured, graphs.at("shapes").dump()),
         all == 0 ? "-" : fmt::format("{:.0f}%", 100 * replayed / all),
         printable(graphs.at("obstacle").get<std::string>())});
  }
  return rows.size() > 1 ? format_table(rows) + '\n' : "";
}

std::string place_of(const Json& device, int first_unit, int units) {
  if (!device.contains("gpu")) {
    if (device.at("pinned") == false) {
      return fmt::format("{} unpinned core{}", units, units == 1 ? "" : "s");
    }
    const std::vector<int> cores = device.at("cores");
    return fmt::format("cores {}", fmt::join(std::span(cores).subspan(first_unit, units), ","));
  }
  const Json& gpu = device.at("gpu");
  const int sms = units == device.at("units") ? gpu.at("sms").get<int>()
                                              : units * gpu.at("sms_per_unit").get<int>();
  return fmt::format("GPU {}, {} SMs", gpu.at("index").dump(), sms);
}

std::string slice_table(const Json& devices) {
  std::vector<std::vector<std::string>> rows = {{"slice", "streams", "models (batch cap)"}};
  for (const Json& device : devices) {
    int next = 0;
    for (const Json& slice : device.at("slices")) {
      std::vector<std::string> models;
      for (const Json& model : slice.at("models")) {
        models.push_back(
            fmt::format("{} ({})", model.at("name").get<std::string>(), model.at("batch").dump()));
      }
      const int units = slice.at("units");
      rows.push_back({place_of(device, std::exchange(next, next + units), units) +
                          (slice.contains("own_worker") ? ", own worker" : ""),
                      slice.at("streams").dump(), fmt::format("{}", fmt::join(models, ", "))});
    }
    const int left = device.at("units").get<int>() - next;
    if (left > 0) rows.push_back({place_of(device, next, left), "-", "free for training"});
  }
  return format_table(rows);
}

std::string worker_table(const Json& workers) {
  constexpr size_t kMostNamed = 8;
  std::vector<std::vector<std::string>> rows = {{"worker", "device", "pid", "memory", "models"}};
  for (const Json& worker : workers) {
    const std::vector<std::string> models = worker.at("models");
    rows.push_back({worker.at("engine").get<std::string>(), worker.at("device").dump(),
                    worker.at("pid").is_null() ? "starting" : worker.at("pid").dump(),
                    format_bytes(worker.at("memory_bytes").get<uint64_t>()),
                    models.size() > kMostNamed ? fmt::format("{} models", models.size())
                                               : fmt::format("{}", fmt::join(models, ", "))});
  }
  return format_table(rows);
}

std::string screen(const Json& status) {
  std::string text = fmt::format("{}; training policy {}; figures are for the last 5 to 10 s\n\n",
                                 status.at("ready") == true ? "ready" : "not ready",
                                 printable(status.at("policy").get<std::string>()));
  text += model_table(status.at("models")) + '\n' + graph_table(status.at("models")) +
          slice_table(status.at("devices")) + '\n' + worker_table(status.at("workers")) + '\n' +
          job_table(status.at("jobs"));
  for (const Json& device : status.at("devices")) {
    if (device.at("governor").at("overloaded") != true) continue;
    text += fmt::format("\ndevice {} is overloaded: inference misses even with no job running\n",
                        device.at("device").dump());
  }
  const Json& host = status.at("host");
  text += fmt::format("\nreal-time priority: {}; other programs: {:.2f} cores\n",
                      host.at("real_time") == true ? "granted" : "not granted",
                      host.at("other_programs_cores").get<double>());
  for (const Json& note : host.at("notes")) {
    text += fmt::format("\nnote: {}\n", printable(note.get<std::string>()));
  }
  for (const Json& warning : status.at("warnings")) {
    text += fmt::format("\nwarning: {}\n", printable(warning.get<std::string>()));
  }
  return text;
}

class Status : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--url", url_, "The server");
    arguments.add("-H,--header", headers_, "A header to send, as 'Name: value'");
    arguments.flag("--json", json_, "Print JSON; with --watch, one object a line");
    arguments.flag("--watch", watch_, "Keep the view up to date, until Ctrl-C");
    arguments.add("--interval", interval_s_, "Seconds between updates").range(0.05, 3600);
  }

  int run() override {
    const client::Target target(url_, headers_);
    std::string text = view(target);
    const bool redraws = watch_ && !json_ && ::isatty(STDOUT_FILENO) == 1;
    while (true) {
      fmt::print("{}{}", redraws ? "\x1b[H\x1b[2J" : "", text);
      if (!watch_) return kSuccess;
      if (!redraws && !json_) fmt::print("\n");
      if (std::fflush(stdout) != 0) return kFailure;
      std::this_thread::sleep_for(from_seconds(interval_s_));
      try {
        text = view(target);
      } catch (const std::runtime_error& error) {
        // The server may only be restarting.
        text = json_ ? "" : printable(error.what()) + '\n';
      }
    }
  }

 private:
  std::string view(const client::Target& target) const {
    const client::Response response = target.get("/cotenant/status");
    const Json status = Json::parse(response.body, nullptr, false);
    if (response.status == 401) {
      throw std::runtime_error(
          fmt::format("{} says: {}", target.url(), client::error_of(response)));
    }
    if (response.status != 200 || !status.contains("models")) {
      throw std::runtime_error(
          fmt::format("{} is not a cotenant server: {}", target.url(), client::error_of(response)));
    }
    return json_ ? json_text(status, watch_ ? -1 : 2) + '\n' : screen(status);
  }

  std::string url_ = "http://127.0.0.1:8000";
  std::vector<std::string> headers_;
  bool json_ = false;
  bool watch_ = false;
  double interval_s_ = 1;
};

const Registration kStatus("status", "Show a server's models, slices and jobs",
                           std::make_unique<Status>());

}  // namespace
}  // namespace cotenant::cli
