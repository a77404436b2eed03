erasure_lib = static_library(
  'erasure',
  files('purge.cpp', 'sweeper.cpp', 'thinning.cpp', 'topic_reaper.cpp'),
  dependencies: delivery_dep,
)
erasure_dep = declare_dependency(link_with: erasure_lib, dependencies: delivery_dep)
