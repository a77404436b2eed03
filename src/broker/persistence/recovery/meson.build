recovery_deps = [store_dep, threads_dep]
recovery_lib = static_library(
  'recovery',
  files(
    'backup.cpp',
    'backup_file.cpp',
    'backup_thread.cpp',
    'catalog.cpp',
    'cursor_walk.cpp',
    'folder_search.cpp',
    'folder_walk.cpp',
    'leap.cpp',
    'log_builder.cpp',
    'log_walk.cpp',
    'offline_backup.cpp',
    'rebuild.cpp',
    'restore.cpp',
    'row_scan.cpp',
    'salvage.cpp',
    'snapshot.cpp',
    'source.cpp',
    'table_copy.cpp',
    'unfiled_notes.cpp',
    'verify.cpp',
    'write_off.cpp',
  ),
  dependencies: recovery_deps,
)
recovery_dep = declare_dependency(link_with: recovery_lib, dependencies: recovery_deps)
