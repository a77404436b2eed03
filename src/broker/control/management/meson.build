# Apart from the control thread, so that tests and fuzz targets can parse requests without it.
management_lib = static_library(
  'management',
  files('allow_list.cpp', 'operations.cpp', 'principal_operations.cpp', 'wake_operations.cpp'),
  dependencies: auth_dep,
)
management_dep = declare_dependency(link_with: management_lib, dependencies: auth_dep)
