delivery_deps = [store_dep, messages_dep, routing_dep, boost_dep]
delivery_lib = static_library(
  'delivery',
  files(
    'backlog.cpp',
    'backlog_count.cpp',
    'claims.cpp',
    'cursor.cpp',
    'cursor_losses.cpp',
    'cursor_set.cpp',
    'dead_letters.cpp',
    'dispatcher.cpp',
    'exchange.cpp',
    'feed.cpp',
    'gates.cpp',
    'grant_cursors.cpp',
    'kept_letters.cpp',
    'letter_operations.cpp',
    'outbox.cpp',
    'retention.cpp',
    'rotation.cpp',
    'scheduler.cpp',
    'subscription.cpp',
    'tally.cpp',
    'topic_owners.cpp',
  ),
  dependencies: delivery_deps,
)
delivery_dep = declare_dependency(link_with: delivery_lib, dependencies: delivery_deps)
