ipsec_mb = get_option('ipsec_mb').require(
  cpp.has_header_symbol('intel-ipsec-mb.h', 'IMB_CPUFLAGS_AVX512_T2'),
  error_message: 'install intel-ipsec-mb 1.3 or later',
)
ipsec_mb_dep = cpp.find_library('IPSec_MB', required: ipsec_mb)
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
