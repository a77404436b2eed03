unit_tests += {
  'crypto': {
    'sources': files('handshake_test.cpp', 'keys_test.cpp', 'records_test.cpp', 'transport_test.cpp'),
    'dependencies': [crypto_dep],
  },
}
