#include "util/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "util/text.h"

namespace cotenant::log {

void write(Level level, const std::string& message) {
  static spdlog::logger logger = [] {
    spdlog::logger made("cotenant", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%H:%M:%S.%e %^%l%$: %v");
    return made;
  }();
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::info, spdlog::level::warn,
                                                   spdlog::level::err};
  logger.log(kLevels[static_cast<int>(level)], printable(message));
}

}  // namespace cotenant::log
