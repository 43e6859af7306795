test('grammar_sharing', executable('test_sharing', 'test_sharing.c', dependencies: [test_support, grammar]),
  suite: 'threaded')

# For the tests in tests/grammar.
executable('grammar_probe', 'probe.c', dependencies: [test_support, grammar])

executable('grammar_time', meson.project_source_root() / 'bench/grammar_time.c', dependencies: grammar)
