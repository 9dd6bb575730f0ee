find_package(OpenSSL REQUIRED)
cotenant_library(client PUBLIC cotenant::stats cotenant::wire cotenant::policy
  PRIVATE cotenant::config OpenSSL::Crypto)
