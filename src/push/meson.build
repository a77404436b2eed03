# Apart from the rest, which needs SQLite, because the gateway uses them too.
push_identifiers_lib = static_library('push_identifiers', files('identifiers.cpp'), dependencies: crypto_dep)
push_identifiers_dep = declare_dependency(link_with: push_identifiers_lib, dependencies: crypto_dep)

push_deps = [delivery_dep, push_identifiers_dep]
push_lib = static_library(
  'push',
  files(
    'cursor_inboxes.cpp',
    'lease_table.cpp',
    'leases.cpp',
    'matcher.cpp',
    'outbox.cpp',
    'requests.cpp',
    'service.cpp',
  ),
  dependencies: push_deps,
)
push_dep = declare_dependency(link_with: push_lib, dependencies: push_deps)
