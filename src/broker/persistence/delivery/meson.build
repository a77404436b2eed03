delivery_deps = [store_dep, messages_dep, routing_dep, boost_dep]
delivery_lib = static_library(
  'delivery',
  files(
    'backlog.cpp',
    'claims.cpp',
    'cursor.cpp',
    'cursor_set.cpp',
    'dead_letters.cpp',
    'dispatcher.cpp',
    'exchange.cpp',
    'feed.cpp',
    'gates.cpp',
    'outbox.cpp',
    'retention.cpp',
    'rotation.cpp',
    'scheduler.cpp',
    'subscription.cpp',
    'topic_owners.cpp',
  ),
  dependencies: delivery_deps,
)
delivery_dep = declare_dependency(link_with: delivery_lib, dependencies: delivery_deps)
