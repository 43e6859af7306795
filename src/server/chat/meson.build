chat_sources = files(
  'adapt.c', 'chat_model.c', 'message.c', 'prompt.c', 'reply_grammar.c', 'reply_parser.c',
  'dialects/dialect.c', 'dialects/json_notation.c',
  'dialects/hermes.c', 'dialects/llama3.c', 'dialects/mistral.c',
)
