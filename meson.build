project(
  'pssp',
  'cpp',
  version: '0.2.0',
  meson_version: '>= 1.0.0',
  default_options: [
    'cpp_std=c++20',
    'buildtype=release',
    'b_ndebug=if-release',
    'warning_level=3',
    'unity_size=100',
  ],
)

cpp = meson.get_compiler('cpp')
# Designated initialisers leave out the members that have defaults.
add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')
# g++ 12 reports false positives for these inside libstdc++'s strings and variants (GCC bugs 105329, 80635).
add_project_arguments(cpp.get_supported_arguments('-Wno-restrict', '-Wno-maybe-uninitialized'), language: 'cpp')
# The libraries are position-independent, for libpssp.so. Without this g++ would inline none of their exported functions.
add_project_arguments('-fno-semantic-interposition', language: 'cpp')
add_project_arguments('-DPSSP_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')

project_includes = include_directories('src', 'include')

# Every dependency is declared here. Its least version is the oldest that the tests run on, which is Debian 12's.
if cpp.version().version_compare('< ' + {'gcc': '12', 'clang': '16'}.get(cpp.get_id(), '0'))
  error('g++ 12 or clang 16 is the oldest compiler that will do, and this is', cpp.get_id(), cpp.version())
endif
threads_dep = dependency('threads')
abseil_dep = declare_dependency(
  dependencies: [
    dependency('absl_btree', version: '>= 20220623'),
    dependency('absl_flat_hash_map', version: '>= 20220623'),
    dependency('absl_hash', version: '>= 20220623'),
  ],
)
argon2_dep = dependency('libargon2', version: '>= 20171227')
boost_dep = dependency('boost', version: '>= 1.74')
cli11_dep = dependency('CLI11', version: '>= 2.1.2')
csv_dep = cpp.find_library('csv', has_headers: 'csv.h')
http_parser_dep = cpp.find_library('http_parser')
libcrypto_dep = dependency('libcrypto', version: '>= 3.0.0')
libssl_dep = dependency('libssl', version: '>= 3.0.0')
liburing_dep = dependency('liburing', version: '>= 2.3')
simdjson_dep = dependency('simdjson', version: '>= 3.0.1')
sqlite_dep = dependency('sqlite3', version: '>= 3.40.1')
# Every release of wslay has the few functions that are used, and Debian's header misstates its version.
wslay_dep = cpp.find_library('wslay', has_headers: 'wslay/wslay.h')
xxhash_dep = dependency('libxxhash', version: '>= 0.8.1')
ipsec_mb_dep = cpp.find_library(
  'IPSec_MB',
  required: get_option('ipsec_mb').require(
    cpp.has_header_symbol('intel-ipsec-mb.h', 'IMB_CPUFLAGS_AVX512_T2'),
    error_message: 'install intel-ipsec-mb 1.3 or later',
  ),
)
if get_option('services')
  cbor_dep = dependency('libcbor', version: '>= 0.8.0')
  curl_dep = dependency('libcurl', version: '>= 7.88.1')
  libpq_dep = dependency('libpq', version: '>= 15')
  png_dep = dependency('libpng', version: '>= 1.6.39')
  qrencode_dep = dependency('libqrencode', version: '>= 4.1.1')
  secp256k1_dep = dependency('libsecp256k1', version: '>= 0.2.0')
endif
if get_option('benchmarks')
  benchmark_dep = dependency('benchmark', version: '>= 1.7.1')
endif

# These come without a pkg-config file, so a header says which version they are: PREFIX_MAJOR, _MINOR and _PATCH.
versions_in_headers = {
  'http-parser': {'header': 'http_parser.h', 'prefix': 'HTTP_PARSER_VERSION', 'least': '2.9.4'},
  'toml11': {'header': 'toml.hpp', 'prefix': 'TOML11_VERSION', 'least': '3.7.1'},
}
if get_option('tests')
  versions_in_headers += {'doctest': {'header': 'doctest/doctest.h', 'prefix': 'DOCTEST_VERSION', 'least': '2.4.9'}}
endif
foreach name, wanted : versions_in_headers
  needed = '@0@ @1@ or later is needed'.format(name, wanted['least'])
  if not cpp.has_header(wanted['header'])
    error(needed + ', and its header', wanted['header'], 'was not found.')
  endif
  parts = []
  foreach part : ['_MAJOR', '_MINOR', '_PATCH']
    number = cpp.get_define(wanted['prefix'] + part, prefix: '#include <@0@>'.format(wanted['header']))
    parts += number == '' ? '0' : number
  endforeach
  if '.'.join(parts).version_compare('< ' + wanted['least'])
    error(needed + ', and', wanted['header'], 'is of version', '.'.join(parts) + '.')
  endif
endforeach

# tools/checks/boundaries says which folder may use which.
subdir('src/common')
subdir('src/client')
subdir('src/broker')
if get_option('services')
  subdir('src/pairing')
  subdir('src/push_gateway')
endif
subdir('src/cli')
subdir('bench')

# The programs are declared here so that they are built directly under the build folder.
executable('pssp', 'src/cli/main.cpp', dependencies: cli_dep, install: true)
executable('pssp-bench', dependencies: load_dep, install: true)
executable(
  'pssp-broker',
  'src/broker/commands/main.cpp',
  dependencies: [commands_dep, broker_dep],
  install: true,
)
if get_option('services')
  executable('pssp-push-gateway', push_gateway_main, dependencies: push_gateway_dep, install: true)
  executable(
    'pssp-pair-relay',
    pairing_relay_program_sources,
    dependencies: [pairing_relay_dep, websocket_dep],
    install: true,
  )
endif

subdir('deploy')

if get_option('tests')
  executable('example-recorder', 'tools/examples/story/recorder.cpp', dependencies: client_dep)
  executable(
    'client-driver',
    'tests/e2e/clients/drivers/cpp_driver.cpp',
    dependencies: client_dep,
    override_options: ['optimization=0'],
  )
  executable(
    'mqtt-codec-driver',
    'tests/e2e/support/mqtt_peer/codec_driver.cpp',
    dependencies: mqtt_dep,
    override_options: ['optimization=0'],
  )
  subdir('tests')
endif
