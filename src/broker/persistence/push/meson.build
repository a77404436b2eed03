push_deps = [delivery_dep, crypto_dep]
push_lib = static_library(
  'push',
  files(
    'cursor_inboxes.cpp',
    'lease_table.cpp',
    'leases.cpp',
    'matcher.cpp',
    'notifier.cpp',
    'requests.cpp',
    'wake_schedule.cpp',
  ),
  dependencies: push_deps,
)
push_dep = declare_dependency(link_with: push_lib, dependencies: push_deps)
