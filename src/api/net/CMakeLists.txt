find_package(OpenSSL REQUIRED)
cotenant_library(net PUBLIC cotenant::protocol OpenSSL::SSL)
