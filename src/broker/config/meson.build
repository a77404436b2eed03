config_lib = static_library(
  'config',
  files(
    'cpus.cpp',
    'groups.cpp',
    'keys.cpp',
    'listeners.cpp',
    'load.cpp',
    'rate_limits.cpp',
    'reload.cpp',
    'retention.cpp',
    'services.cpp',
  ),
  dependencies: [auth_dep, crypto_dep, toml_dep],
)
config_dep = declare_dependency(link_with: config_lib, dependencies: [auth_dep, crypto_dep, toml_dep])
