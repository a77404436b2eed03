executable('hot-path-benchmarks', 'hot_path.cpp', dependencies: [channel_dep, crypto_dep, routing_dep, dependency('benchmark')])
