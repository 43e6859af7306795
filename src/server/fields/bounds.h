/* What the front end refuses. docs/api.md lists these. */
#pragma once

enum {
    MAX_BODY_BYTES = 16 << 20,
    MAX_BODY_VALUES = 1 << 20,

    MAX_CHOICES_PER_PROMPT = 128,
    MAX_CHOICES = 4096, /* prompts times n */
    MAX_STOPS = 64,
    MAX_STOP_BYTES = 1024,
    MAX_STOP_TOKENS = 1024,
    MAX_BAD_WORDS = 1024,
    MAX_BAD_WORD_BYTES = 1024,
    MAX_CACHE_SALT_BYTES = 1024,
    MAX_ECHOED_ID_BYTES = 128,
    MAX_MESSAGES = 32768, /* a conversation may be rendered many times over: see chat/prompt.c */
    MAX_TOOLS = 1024,
    MAX_TOOL_NAME_BYTES = 256,
};
