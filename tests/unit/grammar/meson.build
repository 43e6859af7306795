# For the tests in tests/grammar.
executable('grammar_probe', 'probe.c', dependencies: [test_support, grammar])
