unit_tests += {'routing': {'sources': files('filter_tree_test.cpp'), 'dependencies': [routing_dep]}}
