subdir('auth')
subdir('config')
subdir('routing')
subdir('messages')
subdir('persistence')
subdir('network')
subdir('control')
subdir('commands')

broker_deps = [control_dep, network_dep, persistence_dep]
broker_lib = static_library('broker', files('serve.cpp', 'threads.cpp'), dependencies: broker_deps)
broker_dep = declare_dependency(link_with: broker_lib, dependencies: broker_deps)
