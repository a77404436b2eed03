subdir('store')
subdir('recovery')
subdir('delivery')
subdir('erasure')
subdir('push')
subdir('retained')
subdir('mqtt')

persistence_deps = [config_dep, erasure_dep, mqtt_sessions_dep, push_dep, recovery_dep]
persistence_lib = static_library(
  'persistence',
  files(
    'backup_schedule.cpp',
    'commands.cpp',
    'directory.cpp',
    'engine.cpp',
    'erase_operations.cpp',
    'ingest.cpp',
    'ingest_answers.cpp',
    'listings.cpp',
    'manager.cpp',
    'offline.cpp',
    'operations.cpp',
    'presence.cpp',
    'sessions.cpp',
    'thread.cpp',
    'upkeep.cpp',
  ),
  dependencies: persistence_deps,
)
persistence_dep = declare_dependency(link_with: persistence_lib, dependencies: persistence_deps)
