find_package(simdjson REQUIRED)
cotenant_library(fleet_readers PUBLIC cotenant::fleet PRIVATE cotenant::config simdjson::simdjson)
