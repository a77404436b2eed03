websocket_deps = [base_dep, libssl_dep]
websocket_lib = static_library(
  'websocket',
  files('tls.cpp', 'websocket.cpp'),
  # Boost 1.74's coroutine support does not compile with g++ 12, and its memory fences upset -Wtsan.
  cpp_args: [
    '-DBOOST_ASIO_DISABLE_CO_AWAIT',
    '-DBOOST_ASIO_DISABLE_CONCEPTS',
    '-DBOOST_ASIO_NO_DEPRECATED',
    cpp.get_supported_arguments('-Wno-tsan'),
  ],
  dependencies: [websocket_deps, boost_dep],
)
websocket_dep = declare_dependency(link_with: websocket_lib, dependencies: websocket_deps)
