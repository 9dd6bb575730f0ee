find_package(nlohmann_json REQUIRED)
cotenant_library(report
  PUBLIC cotenant::policy
  PRIVATE cotenant::config nlohmann_json::nlohmann_json)
