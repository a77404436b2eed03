delivery_deps = [store_dep, messages_dep, routing_dep]
delivery_lib = static_library(
  'delivery',
  files(
    'backlog.cpp',
    'cursor.cpp',
    'cursor_set.cpp',
    'dead_letters.cpp',
    'exchange.cpp',
    'feed.cpp',
    'outbox.cpp',
    'retention.cpp',
    'scheduler.cpp',
    'subscription.cpp',
  ),
  dependencies: delivery_deps,
)
delivery_dep = declare_dependency(link_with: delivery_lib, dependencies: delivery_deps)
