foreach name : ['stream', 'tokenizer']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [test_support, text]))
endforeach

# For the tests in tests/text.
executable('tokenizer_probe', 'probe.c', dependencies: text)
