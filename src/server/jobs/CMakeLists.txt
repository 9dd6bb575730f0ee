cotenant_library(job_registry PUBLIC cotenant::config cotenant::job_protocol PRIVATE cotenant::device)
