crypto_deps = [base_dep, libssl_dep]
crypto_lib = static_library(
  'pssp_crypto',
  files('handshake.cpp', 'keys.cpp', 'openssl.cpp', 'primitives.cpp', 'records.cpp', 'tls.cpp', 'transport.cpp'),
  dependencies: crypto_deps,
)
crypto_dep = declare_dependency(link_with: crypto_lib, dependencies: crypto_deps)
