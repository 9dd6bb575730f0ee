#include "config/profile_csv.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "config/table.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant {
namespace {

constexpr double kMostLatencyMs = 1e9;
constexpr int kMostUnits = 1 << 20;
constexpr int kMostStreams = 1024;
constexpr int kMostBatch = 1 << 20;
constexpr size_t kRequiredColumns = 4;

const std::vector<std::string> kColumns = {"model",   "units",     "batch",       "latency_ms",
                                           "streams", "device",    "shape",       "memory_mib",
                                           "l2_util", "dram_util", "device_kind", "noisy"};

// In the order of kColumns.
std::vector<std::string> cells_of(const ProfileEntry& entry) {
  const ProfileRow& row = entry.row;
  const std::string kind =
      entry.device_kind ? device_kind_names()[static_cast<int>(*entry.device_kind)] : "";
  const auto optional = [](std::optional<double> value) {
    return value ? fmt::format("{:.6g}", *value) : "";
  };
  return {csv_cell(row.model),
          fmt::to_string(row.size.units),
          fmt::to_string(row.batch),
          optional(row.latency_ms),
          fmt::to_string(row.size.streams),
          csv_cell(row.device),
          csv_cell(row.shape),
          optional(row.memory_mib),
          optional(row.l2_util),
          optional(row.dram_util),
          kind,
          entry.noisy ? "true" : ""};
}

std::optional<DeviceKind> kind_named(std::string_view name) {
  const std::vector<std::string> kinds = device_kind_names();
  const auto found = std::ranges::find(kinds, lowercase(name));
  if (found == kinds.end()) return std::nullopt;
  return static_cast<DeviceKind>(found - kinds.begin());
}

// A slip in one row's name would silently take that row out of its model's curve.
class NearNames {
 public:
  void note(const std::string& name, const Table& table) {
    const std::string key = lowercase(name.substr(0, name.find_last_not_of(".,;:") + 1));
    std::set<std::string>& spellings = by_key_[key];
    if (!spellings.empty() && !spellings.contains(name)) {
      log::warn("{}: '{}' is taken as another model than '{}'", table.origin().text(),
                printable(name), printable(*spellings.begin()));
    }
    spellings.insert(name);
  }

 private:
  std::map<std::string, std::set<std::string>> by_key_;
};

}  // namespace

bool ProfileEntry::is_foreign_to(DeviceKind kind) const {
  if (kind == DeviceKind::kModelled) return false;
  if (const auto measured_on = device_kind ? device_kind : kind_named(row.device)) {
    return *measured_on != kind;
  }
  // Without a kind, the name that NVIDIA's driver gives a GPU is all there is to go by.
  if (!row.device.starts_with("NVIDIA ") && !row.device.starts_with("Tesla ")) return false;
  return kind == DeviceKind::kCpu ||
         (kind == DeviceKind::kA100Mig && row.device.find("A100") == std::string::npos);
}

std::vector<ProfileEntry> read_profile_entries(const std::filesystem::path& path) {
  Table table(path, kColumns);
  const Column model = table.column("model");
  const Column units = table.column("units");
  const Column batch = table.column("batch");
  const Column latency = table.column("latency_ms");
  const Column streams = table.find_column("streams");
  const Column device = table.find_column("device");
  const Column shape = table.find_column("shape");
  const Column memory = table.find_column("memory_mib");
  const Column l2 = table.find_column("l2_util");
  const Column dram = table.find_column("dram_util");
  const Column kind = table.find_column("device_kind");
  const Column noisy = table.find_column("noisy");

  std::vector<ProfileEntry> entries;
  NearNames names;
  while (table.next()) {
    ProfileEntry& entry = entries.emplace_back();
    entry.device_kind = kind_named(table.text(kind));
    entry.noisy = lowercase(table.text(noisy)) == "true";
    ProfileRow& row = entry.row;
    row.model = table.name(model);
    names.note(row.model, table);
    row.device = table.text(device);
    row.shape = table.text(shape);
    row.size.units = table.integer(units, 1, kMostUnits);
    if (!table.blank(streams)) row.size.streams = table.integer(streams, 1, kMostStreams);
    row.batch = table.integer(batch, 1, kMostBatch);
    row.latency_ms = table.positive(latency, kMostLatencyMs);
    if (!table.blank(memory)) row.memory_mib = table.number(memory, 0);
    if (!table.blank(l2)) row.l2_util = table.fraction(l2);
    if (!table.blank(dram)) row.dram_util = table.fraction(dram);
  }
  return entries;
}

std::vector<ProfileRow> read_profile_rows(const std::filesystem::path& path) {
  std::vector<ProfileRow> rows;
  for (ProfileEntry& entry : read_profile_entries(path)) rows.push_back(std::move(entry.row));
  return rows;
}

Profiles read_profiles(const std::filesystem::path& path) {
  Profiles profiles;
  for (const ProfileRow& row : read_profile_rows(path)) profiles.add(row);
  return profiles;
}

Profiles profiles_for(const std::vector<ProfileEntry>& entries,
                      const std::vector<DeviceSpec>& devices) {
  Profiles profiles;
  std::set<std::string> noisy;
  for (const ProfileEntry& entry : entries) {
    const auto may_use = [&](const DeviceSpec& device) {
      return (!device.name.empty() && device.name == entry.row.device) ||
             !entry.is_foreign_to(device.kind);
    };
    if (std::ranges::none_of(devices, may_use)) continue;
    profiles.add(entry.row);
    if (entry.noisy) noisy.insert(entry.row.model);
  }
  if (!noisy.empty()) {
    log::warn(
        "the profile of {} is marked noisy: other programs were using the device. Measure it again "
        "on an idle one",
        fmt::join(noisy, ", "));
  }
  return profiles;
}

std::string format_profile_csv(const std::vector<ProfileRow>& rows) {
  std::vector<ProfileEntry> entries;
  entries.reserve(rows.size());
  for (const ProfileRow& row : rows) entries.push_back({row});
  return format_profile_entries(entries);
}

std::string format_profile_entries(const std::vector<ProfileEntry>& entries) {
  std::vector<std::vector<std::string>> lines = {kColumns};
  for (const ProfileEntry& entry : entries) lines.push_back(cells_of(entry));
  for (size_t c = kColumns.size(); c-- > kRequiredColumns;) {
    const auto is_empty = [c](const auto& line) { return line[c].empty(); };
    if (!std::all_of(lines.begin() + 1, lines.end(), is_empty)) continue;
    for (auto& line : lines) line.erase(line.begin() + static_cast<ptrdiff_t>(c));
  }
  std::string text;
  for (const auto& line : lines) text += fmt::format("{}\n", fmt::join(line, ","));
  return text;
}

}  // namespace cotenant
