crypto_deps = [base_dep, libssl_dep, ipsec_mb_dep]
crypto_lib = static_library(
  'pssp_crypto',
  files(
    'handshake.cpp',
    'identifiers.cpp',
    'keys.cpp',
    'openssl.cpp',
    'primitives.cpp',
    'records.cpp',
    'tls.cpp',
    'transport.cpp',
    'wide_gcm.cpp',
  ),
  cpp_args: ipsec_mb_dep.found() ? '-DPSSP_HAS_IPSEC_MB' : [],
  dependencies: crypto_deps,
)
crypto_dep = declare_dependency(link_with: crypto_lib, dependencies: crypto_deps)
