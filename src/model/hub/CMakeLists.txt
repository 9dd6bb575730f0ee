cotenant_library(hub PUBLIC cotenant::config cotenant::executor)
