unit_tests += {'push': {'sources': files('wake_schedule_test.cpp'), 'dependencies': [push_dep]}}
