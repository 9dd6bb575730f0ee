cotenant_library(job_protocol PUBLIC cotenant::util)
