foreach name : ['host', 'json_input', 'memory']
  test('base ' + name, executable('test_' + name, 'test_' + name + '.c', dependencies: test_support))
endforeach
