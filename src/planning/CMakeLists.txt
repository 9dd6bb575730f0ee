cotenant_library(planning PUBLIC cotenant::config cotenant::planner
  PRIVATE cotenant::codecs cotenant::device cotenant::hub cotenant::snapshot)
