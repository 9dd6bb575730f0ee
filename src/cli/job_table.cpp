#include "cli/job_table.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "util/text.h"

namespace cotenant::cli {

std::string job_table(const nlohmann::ordered_json& jobs) {
  if (jobs.empty()) return "no jobs\n";
  std::vector<std::vector<std::string>> rows = {
      {"job", "state", "pid", "share", "sleep", "memory", "reason"}};
  for (const auto& job : jobs) {
    const auto percent = [&](const char* key) {
      return fmt::format("{:.0f}%", 100 * job.at(key).template get<double>());
    };
    rows.push_back({job.at("name"), job.at("state"), job.at("pid").dump(), percent("share"),
                    percent("sleep"), format_bytes(job.at("memory_bytes")), job.at("reason")});
  }
  return format_table(rows);
}

}  // namespace cotenant::cli
