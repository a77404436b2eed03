retained_lib = static_library(
  'retained',
  files('relay.cpp', 'sender.cpp', 'value_table.cpp', 'values.cpp', 'walk.cpp', 'walks.cpp'),
  dependencies: delivery_dep,
)
retained_dep = declare_dependency(link_with: retained_lib, dependencies: delivery_dep)
