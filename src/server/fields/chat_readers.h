/* What the readers of chat's fields share with each other and with those of Responses. */
#pragma once

#include "server/chat/prompt.h"
#include "server/fields/readers.h"

/* Makes the request's prompt from a list of message_read's results, and settles what its replies may hold. */
bool field_set_conversation(const struct field_reading *reading, json_t *messages);

/* Whether the model chooses between text and calls under a grammar. */
bool field_tools_constrain_free_text(const struct field_reading *reading);
/* Sets `fields->syntax`, and the grammar that the tools, the constraint and the prompt call for together. */
bool field_shape_reply(const struct field_reading *reading, const struct chat_prompt *prompt);
