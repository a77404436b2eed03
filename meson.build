project(
  'pssp',
  'cpp',
  version: '0.1.0',
  meson_version: '>= 1.0.0',
  default_options: [
    'cpp_std=c++20',
    'buildtype=release',
    'b_ndebug=if-release',
    'warning_level=3',
    'werror=true',
    'unity_size=100',
  ],
)

cpp = meson.get_compiler('cpp')
# Designated initialisers leave out the members that have defaults.
add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')
# g++ 12 reports false positives for these inside libstdc++'s strings and variants (GCC bugs 105329, 80635).
add_project_arguments(cpp.get_supported_arguments('-Wno-restrict', '-Wno-maybe-uninitialized'), language: 'cpp')
add_project_arguments('-DPSSP_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')

project_includes = include_directories('src', 'include')
threads_dep = dependency('threads')
libcrypto_dep = dependency('libcrypto')
libssl_dep = dependency('libssl')
abseil_dep = declare_dependency(dependencies: [dependency('absl_flat_hash_map'), dependency('absl_btree')])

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
client_program = executable('pssp', 'src/cli/main.cpp', dependencies: cli_dep, install: true)
executable('pssp-bench', dependencies: load_dep, install: true)
broker_program = executable(
  'pssp-broker',
  'src/broker/commands/main.cpp',
  dependencies: [commands_dep, broker_dep],
  install: true,
)
if get_option('services')
  gateway_program = executable('pssp-push-gateway', gateway_main, dependencies: gateway_dep, install: true)
  executable('pssp-pair-relay', pairrelay_program_sources, dependencies: [pairrelay_dep, websocket_dep], install: true)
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
  subdir('tests')
endif
