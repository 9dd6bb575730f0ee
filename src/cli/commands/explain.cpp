#include "cli/command.h"
#include "client/remote_model.h"
#include "util/error.h"
#include "util/json.h"
#include "util/text.h"
#include "util/url.h"

namespace cotenant::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string comparison(const Json& slow, const Json& calm) {
  struct Row {
    const char* title;
    const char* key;
    double scale;
    int digits;
  };
  constexpr Row kRows[] = {{"seconds", "seconds", 1, 0},
                           {"requests a second", "rate", 1, 1},
                           {"p99, ms", "p99_ms", 1, 2},
                           {"mean queueing, ms", "queue_ms", 1, 2},
                           {"mean computing, ms", "compute_ms", 1, 2},
                           {"input elements", "input_elements", 1, 0},
                           {"rows in a batch", "batch_rows", 1, 1},
                           {"jobs awake, % of latency", "job_activity", 100, 0},
                           {"other models busy, %", "neighbours_busy", 100, 0},
                           {"other programs, cores", "other_programs_cores", 1, 2},
                           {"re-plans", "replans", 1, 0}};
  std::vector<std::vector<std::string>> rows = {{"", "slow seconds", "other seconds"}};
  for (const Row& row : kRows) {
    const auto cell = [&](const Json& period) {
      if (period.at("seconds") == 0) return std::string("-");
      return fmt::format("{:.{}f}", row.scale * period.at(row.key).get<double>(), row.digits);
    };
    rows.push_back({row.title, cell(slow), cell(calm)});
  }
  return format_table(rows);
}

std::string text_of(const Json& found) {
  const std::string name = printable(found.at("model").get<std::string>());
  const double minutes = found.at("window_s").get<double>() / 60;
  if (found.at("requests") == 0)
    return fmt::format("{} had no requests in the last {:g} minutes.\n", name, minutes);
  const Json& slo_ms = found.at("slo_ms");
  std::string text =
      fmt::format("{}: {} requests in the last {:g} minutes, p99 {:.2f} ms, {}.\n", name,
                  found.at("requests").dump(), minutes, found.at("p99_ms").get<double>(),
                  slo_ms.is_null() ? "no SLO" : fmt::format("SLO {:g} ms", slo_ms.get<double>()));
  const Json& misses = found.at("misses");
  if (misses.at("late") != 0) {
    text += fmt::format(
        "{} were late. On average they spent {:.2f} ms queueing and {:.2f} ms computing.\n",
        misses.at("late").dump(), misses.at("queue_ms").get<double>(),
        misses.at("compute_ms").get<double>());
  }
  if (misses.at("refused") != 0) {
    text += fmt::format("{} were not served: refused, expired, abandoned or failed.\n",
                        misses.at("refused").dump());
  }
  if (misses.at("late") == 0 && misses.at("refused") == 0) text += "None missed.\n";
  text += '\n' + comparison(found.at("slow"), found.at("calm")) + '\n';
  text += found.at("causes").empty() ? "No second stands out.\n" : "Why:\n";
  for (const Json& cause : found.at("causes"))
    text += fmt::format("- {}\n", printable(cause.at("text").get<std::string>()));
  return text;
}

class Explain : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--model", model_, "The model or pipeline").required();
    arguments.add("--url", url_, "The server");
    arguments.add("-H,--header", headers_, "A header to send, as 'Name: value'");
    arguments.flag("--json", json_, "Print JSON");
  }

  int run() override {
    const client::Target target(url_, headers_);
    const client::Response response =
        target.get("/cotenant/explain?model=" + percent_encoded(model_));
    if (response.status == 404)
      throw InputError("--model: {} says: {}", target.url(), client::error_of(response));
    const Json found = Json::parse(response.body, nullptr, false);
    if (response.status != 200 || !found.contains("causes")) {
      throw std::runtime_error(
          fmt::format("{} gives no explanation: {}", target.url(), client::error_of(response)));
    }
    fmt::print("{}", json_ ? json_text(found, 2) + '\n' : text_of(found));
    return kSuccess;
  }

 private:
  std::string model_;
  std::string url_ = "http://127.0.0.1:8000";
  std::vector<std::string> headers_;
  bool json_ = false;
};

const Registration kExplain("explain", "Say why a model's p99 rose", std::make_unique<Explain>());

}  // namespace
}  // namespace cotenant::cli
