# Typed reading of TOML files, apart from the broker's settings so that the other programs can use it too.
cpp.has_header('toml.hpp', required: true)
toml_lib = static_library(
  'toml',
  files('table.cpp', 'toml_document.cpp'),
  dependencies: base_dep,
)
toml_dep = declare_dependency(link_with: toml_lib, dependencies: base_dep)

config_lib = static_library(
  'config',
  files('cpus.cpp', 'keys.cpp', 'load.cpp', 'reload.cpp', 'services.cpp'),
  dependencies: [auth_dep, crypto_dep, toml_dep],
)
config_dep = declare_dependency(link_with: config_lib, dependencies: [auth_dep, crypto_dep, toml_dep])
