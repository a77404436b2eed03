# Without a sanitizer, since it is also preloaded into programs that have no sanitizer's runtime.
shared_module('sync_faults', 'sync_faults.cpp', cpp_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all')
