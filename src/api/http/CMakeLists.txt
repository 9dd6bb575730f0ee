cotenant_library(http PUBLIC cotenant::server PRIVATE cotenant::wire)
target_compile_definitions(cotenant_http PRIVATE COTENANT_VERSION="${PROJECT_VERSION}")
