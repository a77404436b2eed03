subdir('store')
subdir('recovery')
subdir('delivery')
subdir('push')

persistence_lib = static_library(
  'persistence',
  files(
    'commands.cpp',
    'directory.cpp',
    'engine.cpp',
    'ingest.cpp',
    'manager.cpp',
    'offline.cpp',
    'operations.cpp',
    'presence.cpp',
    'sessions.cpp',
    'thread.cpp',
    'upkeep.cpp',
  ),
  dependencies: [config_dep, push_dep, recovery_dep],
)
persistence_dep = declare_dependency(link_with: persistence_lib, dependencies: [config_dep, push_dep, recovery_dep])
