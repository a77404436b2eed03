store_deps = [auth_dep, abseil_dep, sqlite_dep, xxhash_dep]
store_lib = static_library(
  'store',
  files(
    'audit_trail.cpp',
    'carried_messages.cpp',
    'checksum.cpp',
    'cursor_table.cpp',
    'database.cpp',
    'draft.cpp',
    'lock.cpp',
    'log.cpp',
    'log_search.cpp',
    'postings.cpp',
    'principal_table.cpp',
    'producer_marks.cpp',
    'row.cpp',
    'row_table.cpp',
    'schema.cpp',
    'store.cpp',
    'topic_table.cpp',
    'vfs.cpp',
  ),
  dependencies: store_deps,
)
store_dep = declare_dependency(link_with: store_lib, dependencies: store_deps)
