cotenant_library(verify
  PUBLIC cotenant::api cotenant::client cotenant::planner
  PRIVATE cotenant::device cotenant::planning cotenant::snapshot)
