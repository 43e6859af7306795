test('json_writer', executable('test_json_writer', 'test_json_writer.c', dependencies: [test_support, server]))
test('http', executable('test_http', 'test_http.c', dependencies: [test_support, server]), suite: 'threaded', timeout: 120)
test('reply_parser', executable('test_reply_parser', 'test_reply_parser.c', dependencies: [test_support, server]))

# For the tests in tests/contract.
executable('tables_probe', 'tables_probe.c', dependencies: server)
