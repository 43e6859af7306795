chat_sources = files(
  'adapt.c', 'chat_model.c', 'message.c', 'prompt.c', 'recognize.c', 'reply_grammar.c', 'reply_parser.c',
  'dialects/dialect.c', 'dialects/literal.c', 'dialects/marker.c', 'dialects/reasoning.c',
  'dialects/notation.c', 'dialects/json_notation.c', 'dialects/literal_notation.c', 'dialects/tag_notation.c',
  'dialects/channel_dialects.c', 'dialects/json_dialects.c', 'dialects/literal_dialects.c', 'dialects/tag_dialects.c',
)
