unit_tests += {
  'pairing': {
    'sources': files(
      'adversary_test.cpp',
      'invitation_test.cpp',
      'parcel_test.cpp',
      'relay_test.cpp',
      'session_test.cpp',
    ),
    'dependencies': [pairing_relay_dep, parcel_dep],
  },
  # A program of its own, because it is skipped without the public vectors.
  'pairing_vectors': {'sources': files('vectors_test.cpp'), 'dependencies': [pairing_dep]},
  # A program of its own, because it replaces operator new.
  'pairing_wipe': {'sources': files('wipe_test.cpp'), 'dependencies': [pairing_dep]},
}
