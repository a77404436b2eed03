subdir('load')
if get_option('benchmarks')
  subdir('clients')
  subdir('micro')
  subdir('store')
endif
