# For the tests in tests/text.
executable('tokenizer_probe', 'probe.c', dependencies: text)
