# Each file becomes the comma-separated values of its bytes, for documents.c to include.
byte_lister = generator(find_program('sh'), output: '@PLAINNAME@.inc', capture: true,
  arguments: ['-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'])
documents = byte_lister.process('playground/page.html', 'playground/style.css', 'playground/requests.js',
  'playground/script.js', '../../api/openapi.yaml')

subdir('chat')

server_needs = [engine, microhttpd, gnutls, xxhash]
server = declare_dependency(
  link_with: static_library('server',
    'server.c',
    'call/body.c', 'call/call.c', 'call/json_writer.c',
    'fields/combine.c', 'fields/constraints.c', 'fields/lists.c', 'fields/messages.c', 'fields/prompts.c',
    'fields/read.c', 'fields/reading.c', 'fields/sampler_chain.c', 'fields/scalars.c', 'fields/seeds.c',
    'fields/reports.c', 'fields/table.c', 'fields/tools.c', 'fields/blocks.c', 'fields/thinking.c',
    'http/api_keys.c', 'http/connection.c', 'http/cors.c', 'http/exchange.c', 'http/http.c', 'http/listener.c',
    'http/local.c', 'http/sites.c', 'http/tls.c', 'http/workers.c',
    'routes/adapters.c', 'routes/content_scores.c', 'routes/messages.c',
    'routes/chat.c', 'routes/choice_list.c', 'routes/completions.c', 'routes/documents.c', 'routes/generation.c',
    'routes/logprobs.c', 'routes/metrics.c', 'routes/reload.c', 'routes/reply_tokens.c', 'routes/responses.c',
    'routes/generate.c', 'routes/reports.c', 'routes/server_info.c', 'routes/status.c', 'routes/tokenizer.c',
    chat_sources, documents,
    dependencies: server_needs),
  dependencies: server_needs,
)
