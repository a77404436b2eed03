config_lib = static_library(
  'config',
  files('cpus.cpp', 'keys.cpp', 'load.cpp', 'rate_limits.cpp', 'reload.cpp', 'services.cpp'),
  dependencies: [auth_dep, crypto_dep, toml_dep],
)
config_dep = declare_dependency(link_with: config_lib, dependencies: [auth_dep, crypto_dep, toml_dep])
