recovery_deps = [store_dep, threads_dep]
recovery_lib = static_library(
  'recovery',
  files(
    'catalog.cpp',
    'cursor_walk.cpp',
    'log_walk.cpp',
    'source.cpp',
    'verify.cpp',
  ),
  dependencies: recovery_deps,
)
recovery_dep = declare_dependency(link_with: recovery_lib, dependencies: recovery_deps)
