executable('store-benchmarks', 'store_benchmarks.cpp', dependencies: [store_dep, benchmark_dep])
