find_package(spdlog REQUIRED)
cotenant_library(util PUBLIC fmt::fmt Threads::Threads PRIVATE spdlog::spdlog)
