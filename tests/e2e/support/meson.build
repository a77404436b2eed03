shared_module('sync_faults', 'sync_faults.cpp', dependencies: liburing_dep.partial_dependency(compile_args: true, includes: true))
