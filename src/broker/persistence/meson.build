subdir('store')
subdir('recovery')
subdir('delivery')
subdir('erasure')
subdir('push')

persistence_lib = static_library(
  'persistence',
  files(
    'backup_schedule.cpp',
    'commands.cpp',
    'directory.cpp',
    'engine.cpp',
    'erase_operations.cpp',
    'ingest.cpp',
    'listings.cpp',
    'manager.cpp',
    'offline.cpp',
    'operations.cpp',
    'presence.cpp',
    'sessions.cpp',
    'thread.cpp',
    'upkeep.cpp',
  ),
  dependencies: [config_dep, erasure_dep, push_dep, recovery_dep],
)
persistence_dep = declare_dependency(link_with: persistence_lib, dependencies: [config_dep, erasure_dep, push_dep, recovery_dep])
