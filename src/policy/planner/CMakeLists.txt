cotenant_library(planner PUBLIC cotenant::policy cotenant::interference)
