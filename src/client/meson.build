# On its own, so that pssp-broker can write profiles without linking the client.
profile_deps = [wire_dep, crypto_dep, toml_dep]
profile_lib = static_library('profile', files('errors.cpp', 'profile.cpp'), dependencies: profile_deps)
profile_dep = declare_dependency(link_with: profile_lib, dependencies: profile_deps)

client_lib = static_library(
  'client',
  files(
    'callbacks.cpp',
    'calls.cpp',
    'client.cpp',
    'connector.cpp',
    'engine.cpp',
    'fork.cpp',
    'link.cpp',
    'login.cpp',
    'management.cpp',
    'management_json.cpp',
    'management_session.cpp',
    'monitor.cpp',
    'publish_queue.cpp',
    'publisher.cpp',
    'receiver.cpp',
    'request_frames.cpp',
    'requests.cpp',
    'spool.cpp',
    'spooler.cpp',
    'subscriptions.cpp',
  ),
  dependencies: [profile_dep, sqlite_dep],
)
client_dep = declare_dependency(link_with: client_lib, dependencies: [profile_dep, sqlite_dep])

# What is installed: one library with all of the project's code that it needs.
libpssp = shared_library(
  'pssp',
  link_whole: [client_lib, profile_lib],
  dependencies: [profile_deps, sqlite_dep],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  version: meson.project_version(),
  install: true,
)
install_subdir(meson.project_source_root() / 'include/pssp', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  name: 'pssp',
  description: 'Client library for PSSP Broker',
  libraries: ['-L${libdir}', '-lpssp', '-pthread'],
)
