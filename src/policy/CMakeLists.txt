cotenant_library(policy PUBLIC cotenant::util)

file(GLOB governor_sources CONFIGURE_DEPENDS governor/*.cpp)
target_sources(cotenant_policy PRIVATE ${governor_sources})
