recovery_deps = [store_dep, threads_dep]
recovery_lib = static_library(
  'recovery',
  files(
    'backup.cpp',
    'backup_file.cpp',
    'catalog.cpp',
    'cursor_walk.cpp',
    'leap.cpp',
    'log_builder.cpp',
    'log_walk.cpp',
    'page_copy.cpp',
    'restore.cpp',
    'salvage.cpp',
    'source.cpp',
    'table_copy.cpp',
    'verify.cpp',
  ),
  dependencies: recovery_deps,
)
recovery_dep = declare_dependency(link_with: recovery_lib, dependencies: recovery_deps)
