find_package(simdjson REQUIRED)
cotenant_library(wire PUBLIC cotenant::tensor PRIVATE cotenant::config simdjson::simdjson)
