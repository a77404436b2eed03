unit_tests += {'push': {'sources': files('outbox_test.cpp'), 'dependencies': [push_dep]}}
