toml_lib = static_library(
  'toml',
  files('parser.cpp', 'table.cpp', 'toml_document.cpp'),
  dependencies: base_dep,
)
toml_dep = declare_dependency(link_with: toml_lib, dependencies: base_dep)
