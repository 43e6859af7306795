# Each file becomes the comma-separated values of its bytes, for documents.c to include.
byte_lister = generator(find_program('sh'), output: '@PLAINNAME@.inc', capture: true,
  arguments: ['-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'])
documents = byte_lister.process('playground/page.html', 'playground/style.css', 'playground/script.js',
  '../../api/openapi.yaml')

server_needs = [engine, microhttpd, gnutls]
server = declare_dependency(
  link_with: static_library('server',
    'call.c', 'call_log.c', 'choice_list.c', 'completions.c', 'field_constraints.c', 'field_lists.c', 'field_processors.c',
    'field_scalars.c', 'fields.c', 'generation.c', 'http.c',
    'http_exchange.c', 'json_writer.c', 'listener.c', 'logprobs.c', 'metrics.c', 'reload_routes.c',
    'server.c', 'status_routes.c',
    'tokenizer_routes.c', 'workers.c',
    'api_keys.c', 'body.c', 'cors.c', 'costs.c', 'tls.c',
    'chat/adapt.c', 'chat/call_format.c', 'chat/chat_model.c', 'chat/field_messages.c', 'chat/field_tools.c',
    'chat/message.c', 'chat/prompt.c', 'chat/reply_parser.c', 'chat/reply_tokens.c', 'chat/route.c',
    'responses/field_input.c', 'responses/route.c',
    'documents.c', documents,
    dependencies: server_needs),
  dependencies: server_needs,
)
