/* Prompts that come as text or as token ids. How text is tokenized depends on other fields, so combine.c makes them. */
#pragma once

#include "server/fields/reading.h"

/* How many prompts a value of `prompt` holds. */
size_t prompts_count(const json_t *value);

/* Sets the prompts of `fields`, and their echoes. */
bool prompts_make(const struct field_reading *reading, struct fields *fields);
bool prompts_make_from_ids(const struct field_reading *reading, struct fields *fields);
bool prompts_make_negative(const struct field_reading *reading, struct fields *fields);

/* The targets are the members of a `struct truncation`. The first leaves -1 for combine.c. */
field_reader read_truncation, read_truncation_side;
/* Cuts in place, and says whether it did. As in vLLM, the tokens that the tokenizer `added` stay if there is room. */
bool prompts_truncate(struct truncation truncation, struct special_counts added, struct token_list *tokens);

/* Tokenizing a prompt for the model stops past this many tokens. The refusal of such a prompt is always false. */
int32_t prompts_most_counted(const struct field_reading *reading);
bool prompts_refuse_uncounted(const struct field_reading *reading, const char *param);
/* A tokenizer may have added tokens that the model has no embedding for. */
bool prompts_check_ids(const struct field_reading *reading, struct token_list tokens);
