chat_sources = files('adapt.c', 'call_format.c', 'chat_model.c', 'message.c', 'prompt.c', 'reply_parser.c')
