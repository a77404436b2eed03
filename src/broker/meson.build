broker_deps = [control_dep, persistence_dep]
broker_lib = static_library('broker', files('serve.cpp', 'threads.cpp'), dependencies: broker_deps)
broker_dep = declare_dependency(link_with: broker_lib, dependencies: broker_deps)
