cotenant_library(http PUBLIC cotenant::kserve
  PRIVATE cotenant::net cotenant::openai cotenant::telemetry)
