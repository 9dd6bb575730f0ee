#include <atomic>
#include <csignal>

#include "cli/command.h"
#include "cli/destination.h"
#include "client/flows.h"
#include "client/open_loop.h"
#include "client/remote_model.h"
#include "config/arrivals.h"
#include "config/table.h"
#include "policy/arrivals.h"
#include "util/files.h"
#include "util/histogram.h"
#include "util/json.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kUsualSeconds = 10;

std::atomic<bool> interrupted = false;

// One model's requests, and what became of them.
struct Stream {
  std::string model;
  Arrivals arrivals;
  Duration length;
  std::vector<std::string> requests;
  std::optional<double> slo_ms;
  uint64_t sent = 0;
  uint64_t on_time = 0;
  Histogram served_ms;
  std::string first_error;

  uint64_t errors() const { return sent - served_ms.count(); }
  double attainment() const {
    return sent > 0 ? static_cast<double>(on_time) / static_cast<double>(sent) : 1;
  }
};

class Load : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--url", url_, "The server");
    arguments.add("--model", models_, "The model to send requests to").required();
    arguments
        .add("--rate", rates_, "Poisson requests a second; with --trace, the mean to scale it to")
        .range(1e-6, 1e7);
    arguments.add("--steps", steps_, "Poisson rates in turn, as RATE:SECONDS,RATE:SECONDS");
    arguments.add("--trace", traces_, "A file of timestamps to replay").shown_as("FILE");
    arguments
        .add("--seconds", seconds_, "How long to send (default: 10, or all the steps or trace)")
        .range(1e-3, 1e7);
    arguments.add("--input-data", inputs_, "Inputs in perf_analyzer's JSON form, shuffled")
        .shown_as("FILE");
    arguments
        .add("--slo-ms", slos_,
             "What counts as on time (default: the server's SLO, else any reply)")
        .range(1e-6, 1e9);
    arguments.add("-H,--header", headers_, "A header for every request, as 'Name: value'");
    arguments.add("--seed", seed_, "The same seed gives the same arrivals and order of inputs");
    arguments.add("--timeout", timeout_s_, "Seconds until a request is given up").range(1e-3, 1e6);
    arguments.add("--log", log_, "Write each request's time, latency and status as CSV")
        .shown_as("FILE");
    arguments.flag("--json-tensors", json_tensors_,
                   "Send tensors as JSON even if the server takes binary");
    arguments.flag("--json", json_, "Print the result as JSON");
    arguments.footer(
        "For several models at once, repeat --model. Give each of --rate, --steps, --trace,\n"
        "--input-data and --slo-ms once for all of them, or once for each in the same order.");
  }

  int run() override {
    const client::Target target(url_, headers_);
    if (target.uses_tls()) {
      throw InputError("--url: load sends only to http://, found '{}'", target.url());
    }
    if (log_) {
      check_destination(*log_, traces_);
      check_destination(*log_, inputs_);
    }
    std::vector<Stream> streams;
    streams.reserve(models_.size());
    for (size_t i = 0; i < models_.size(); ++i) streams.push_back(stream_for(i));
    for (size_t i = 0; i < streams.size(); ++i) {
      const std::string& model = models_[i];
      const std::string input_data = value_for(inputs_, i, "--input-data").value_or("");
      for (const auto& request : client::infer_requests(target, model, input_data, !json_tensors_))
        streams[i].requests.push_back(client::serialised(request));
      streams[i].slo_ms = value_for(slos_, i, "--slo-ms");
      if (!streams[i].slo_ms) streams[i].slo_ms = client::slo_on_server(target, model);
    }
    send(target, streams);
    json_ ? print_json(streams) : print_table(streams);
    bool any_served = false;
    for (const Stream& stream : streams) {
      if (stream.errors() > 0) {
        log::warn("{}: {} of {} requests failed; the first: {}", stream.model, stream.errors(),
                  stream.sent, stream.first_error);
      }
      any_served |= stream.served_ms.count() > 0 || stream.sent == 0;
    }
    return any_served ? kSuccess : kFailure;
  }

 private:
  template <typename Value>
  std::optional<Value> value_for(const std::vector<Value>& given, size_t model,
                                 const char* flag) const {
    if (given.empty()) return std::nullopt;
    if (given.size() == 1 || given.size() == models_.size()) return given[model % given.size()];
    throw InputError("{}: give it once, or once for each --model", flag);
  }

  Stream stream_for(size_t index) const {
    const std::string& model = models_[index];
    if (std::ranges::count(models_, model) > 1)
      throw InputError("--model: '{}' is given twice", model);
    const auto rate = value_for(rates_, index, "--rate");
    const auto steps = value_for(steps_, index, "--steps");
    const auto trace = value_for(traces_, index, "--trace");
    if (steps.has_value() == (rate || trace))
      throw InputError("give one of --rate, --steps and --trace");
    const auto lasting = [&](Arrivals arrivals, Duration own_length) {
      return Stream{model, std::move(arrivals), seconds_ ? from_seconds(*seconds_) : own_length};
    };
    if (steps) {
      const std::vector<RateStep> parsed = parse_rate_steps(*steps);
      return lasting(Arrivals::stepped(parsed, seed_for(seed_, model)), total_length(parsed));
    }
    if (!trace)
      return lasting(Arrivals::poisson(*rate, seed_for(seed_, model)), from_seconds(kUsualSeconds));
    const std::vector<Time> times = read_arrivals(*trace, model);
    // A trace is replayed once at most.
    const double stretch = rate ? trace_rate(times) / *rate : 1;
    const Duration whole = scaled(times.back() + trace_length(times), stretch / 2);
    Stream stream = lasting(Arrivals::traced(times, rate.value_or(0)), whole);
    stream.length = std::min(stream.length, whole);
    return stream;
  }

  void send(const client::Target& target, std::vector<Stream>& streams) const {
    std::string log = "model,due_s,latency_ms,status\n";
    if (log_) write_file(*log_, log);
    // Ctrl-C ends the sending and prints what there is. A second one ends the program.
    std::signal(SIGINT, [](int) {
      interrupted = true;
      std::signal(SIGINT, SIG_DFL);
    });
    raise_descriptor_limit();
    std::vector<client::Flow> flows;
    flows.reserve(streams.size());
    for (const Stream& stream : streams) {
      flows.push_back({stream.arrivals, stream.length, {}, seed_for(seed_, stream.model)});
      for (const std::string& request : stream.requests) flows.back().requests.push_back(&request);
    }
    const auto answered = [&](const client::Exchange& exchange, const client::Response& response) {
      const Duration latency = exchange.latency;
      Stream& stream = streams[exchange.flow];
      ++stream.sent;
      if (response.status == 200) {
        stream.served_ms.add(to_ms(latency));
        if (!stream.slo_ms || to_ms(latency) <= *stream.slo_ms) ++stream.on_time;
      } else if (stream.first_error.empty()) {
        stream.first_error = client::error_of(response);
      }
      if (!log_) return;
      log += fmt::format("{},{:.6f},{:.3f},{}\n", csv_cell(stream.model), to_seconds(exchange.due),
                         to_ms(latency), response.status);
    };
    client::send_flows(target, flows, from_seconds(timeout_s_), answered,
                       [] { return interrupted.load(); });
    if (log_) write_file(*log_, log);
  }

  static void print_json(const std::vector<Stream>& streams) {
    Json result = {{"version", 1}};
    for (const Stream& stream : streams) {
      result["models"][stream.model] = {{"requests", stream.sent},
                                        {"attainment", stream.attainment()},
                                        {"mean_ms", stream.served_ms.mean()},
                                        {"p50_ms", stream.served_ms.quantile(0.5)},
                                        {"p99_ms", stream.served_ms.quantile(0.99)},
                                        {"errors", stream.errors()},
                                        {"slo_ms", or_null(stream.slo_ms)}};
    }
    fmt::print("{}\n", json_text(result, 2));
  }

  static void print_table(const std::vector<Stream>& streams) {
    std::vector<std::vector<std::string>> rows = {
        {"model", "requests", "errors", "mean ms", "p50 ms", "p99 ms", "SLO ms", "on time"}};
    for (const Stream& stream : streams) {
      const auto ms = [](double value) { return fmt::format("{:.2f}", value); };
      rows.push_back({stream.model, std::to_string(stream.sent), std::to_string(stream.errors()),
                      ms(stream.served_ms.mean()), ms(stream.served_ms.quantile(0.5)),
                      ms(stream.served_ms.quantile(0.99)),
                      stream.slo_ms ? fmt::format("{:g}", *stream.slo_ms) : "-",
                      fmt::format("{:.2f}%", 100 * stream.attainment())});
    }
    fmt::print("{}", format_table(rows));
  }

  std::string url_ = "http://127.0.0.1:8000";
  std::vector<std::string> models_;
  std::vector<double> rates_;
  std::vector<std::string> steps_;
  std::vector<std::string> traces_;
  std::vector<std::string> inputs_;
  std::vector<double> slos_;
  std::vector<std::string> headers_;
  std::optional<double> seconds_;
  std::optional<std::string> log_;
  uint64_t seed_ = 1;
  double timeout_s_ = 60;
  bool json_tensors_ = false;
  bool json_ = false;
};

const Registration kLoad("load", "Send open-loop traffic to a server, and report its latency",
                         std::make_unique<Load>());

}  // namespace
}  // namespace cotenant::cli
