test('sampling history', executable('test_history', 'test_history.c', dependencies: [test_support, sampling]))
