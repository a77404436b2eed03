io_deps = [base_dep, liburing_dep]
io_lib = static_library(
  'io',
  files(
    'acceptor.cpp',
    'doorbell.cpp',
    'epoll_loop.cpp',
    'event_loop.cpp',
    'ring.cpp',
    'socket.cpp',
    'uring_loop.cpp',
  ),
  dependencies: io_deps,
)
io_dep = declare_dependency(link_with: io_lib, dependencies: io_deps)
