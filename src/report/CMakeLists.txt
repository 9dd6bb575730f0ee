cotenant_library(report PUBLIC cotenant::policy PRIVATE cotenant::config)
