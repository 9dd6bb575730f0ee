find_package(hdr_histogram REQUIRED)
cotenant_library(stats PUBLIC cotenant::util PRIVATE hdr_histogram::hdr_histogram)
