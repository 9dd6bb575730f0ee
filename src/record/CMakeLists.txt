find_package(OpenSSL REQUIRED)
cotenant_library(record PUBLIC cotenant::client cotenant::config PRIVATE OpenSSL::Crypto)
