foreach name : ['safetensors', 'config', 'load']
  test('model ' + name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [test_support, model]))
endforeach
test('model tensor', executable('test_tensor', 'test_tensor.c', dependencies: [test_support, weights]),
  suite: 'threaded')
