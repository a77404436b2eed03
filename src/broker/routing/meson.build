routing_dep = declare_dependency(dependencies: [wire_dep, abseil_dep])
