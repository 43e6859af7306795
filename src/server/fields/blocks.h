/* Readers of Anthropic's Messages, whose content comes in blocks. They leave what chat's readers would. Each target is
 * a `json_t *`, which lasts while the body is read. */
#pragma once

#include "server/fields/reading.h"

/* As read_messages. */
field_reader read_block_messages;
/* A string, or NULL if the field is absent. */
field_reader read_system;
/* The target is a bool: whether the reply shows the reasoning. */
field_reader read_thinking_display;
