/* A row says where a field is taken, how it is read and what it means. Rows do not depend on each other: their order
 * decides only which of two faults is reported, and how api/openapi.yaml lists them. After a change here, run
 * scripts/openapi. */
#include "server/fields/table.h"

#include <float.h>
#include <limits.h>

#include "server/fields/bounds.h"
#include "server/fields/combine.h"
#include "server/fields/lists.h"
#include "server/fields/messages.h"
#include "server/fields/scalars.h"

/* The target: a member of `struct fields`, one of the sampler's knobs, or something that only combine.c sees. */
#define AT(member) PARSED(fields.member)
#define KNOB(member) AT(sampling.knobs.member)
#define PARSED(member) .target_at = offsetof(struct parsed_body, member)
/* Keeps the reading itself for combine.c. */
#define KEEP(member) .kept_at = offsetof(struct parsed_body, given.member)

#define NO_EFFECT "Has no effect"
#define ABOUT_REPLY_LENGTH "By default, a reply may run to the end of the context"
#define ABOUT_EFFORT "Gives the template `reasoning_effort`, and `enable_thinking`, which is false for `none`"
#define STRINGS "{type: [array, 'null'], minItems: 1, items: {type: string}}"

const struct field field_table[] = {
    {"model", GENERATING | SCOPE_TOKENIZE | SCOPE_DETOKENIZE, read_model,
     .about = "The served model, which is also what an empty name means. Any other gets a 404"},
    {"user", GENERATING, .about = NO_EFFECT},
    {"store", CONVERSING, read_switch, .about = NO_EFFECT},
    {"metadata", CONVERSING, read_map, .about = NO_EFFECT},
    {"include", SCOPE_RESPONSES, .about = NO_EFFECT},

    /* How much to draw. */
    {"n", LISTING_CHOICES, read_integer, AT(sampling.n), .min = 1, .max = MAX_CHOICES_PER_PROMPT, .neutral = 1,
     .about = "Choices for each prompt"},
    {"n", SCOPE_RESPONSES, read_integer, AT(sampling.n), .min = 1, .max = 1, .neutral = 1},
    {"best_of", LISTING_CHOICES, KEEP(best_of), .schema = "{type: [integer, 'null'], minimum: 1}",
     .about = NO_EFFECT ". Above `n` it gets a 400"},
    {"max_tokens", SCOPE_COMPLETIONS, read_integer, AT(sampling.max_tokens), .max = DBL_MAX, .neutral = 16,
     .about = "A full context also stops it"},
    {"max_tokens", SCOPE_CHAT, read_integer, AT(sampling.max_tokens), .max = DBL_MAX, .neutral = INT32_MAX,
     .alias = "max_completion_tokens", .about = ABOUT_REPLY_LENGTH},
    {"max_tokens", SCOPE_RESPONSES, read_integer, AT(sampling.max_tokens), .max = DBL_MAX, .neutral = INT32_MAX,
     .alias = "max_output_tokens", .about = ABOUT_REPLY_LENGTH},
    {"min_tokens", GENERATING, read_integer, AT(sampling.min_tokens), .max = DBL_MAX,
     .about = "Until then, end tokens are masked and stop strings not matched. At most `max_tokens`"},
    {"ignore_eos", GENERATING, read_boolean, AT(sampling.ignore_eos), .about = "Go on after an end token"},
    {"stop", GENERATING, read_stops, AT(sampling), .max = MAX_STOPS, .schema = "Stops",
     .about = "Text that ends a choice. The match that ends first wins"},
    {"stop_token_ids", GENERATING, read_token_ids, AT(sampling.stop_tokens), .max = MAX_STOP_TOKENS,
     .about = "Tokens that end a choice"},

    /* How to draw. */
    {"seed", GENERATING, KEEP(seed), .schema = "RequestSeed",
     .about = "Absent or -1 draws one, under which the prompts are independent. Prompts share an ordinary seed's "
              "random numbers, so give them a list, with one seed for each"},
    {"temperature", GENERATING, read_temperature, KNOB(temperature), .max = FLT_MAX, .neutral = 1,
     .about = "0 is greedy"},
    {"top_k", GENERATING, read_top_k, KNOB(top_k), .min = -1, .max = DBL_MAX,
     .about = "Keep exactly this many tokens, ties going to the lower id. 0 and -1 are off"},
    {"top_p", GENERATING, read_real, KNOB(top_p), .max = 1, .neutral = 1,
     .about = "Of what top-k kept, keep the fewest best tokens that hold this share"},
    {"min_p", GENERATING, read_real, KNOB(min_p), .max = 1,
     .about = "Keep the tokens whose probability is at least this share of the largest"},
    {"repetition_penalty", GENERATING, read_real, KNOB(repetition_penalty), .min = FLT_MIN, .max = FLT_MAX,
     .neutral = 1, .alias = "repeat_penalty",
     .about = "Divides a positive logit, or multiplies a negative one, of each token in the prompt or output"},
    {"frequency_penalty", GENERATING, read_real, KNOB(frequency_penalty), .min = -2, .max = 2,
     .about = "Taken from a token's logit for each time that it is in the output"},
    {"presence_penalty", GENERATING, read_real, KNOB(presence_penalty), .min = -2, .max = 2,
     .about = "Taken once from the logit of each token that is in the output"},
    {"logit_bias", GENERATING, read_logit_bias, AT(sampling), .min = -100, .max = 100, .alias = "logits_bias",
     .about = "Added to the logits. Token ids to numbers, or a number for every token of the vocabulary"},
    {"cfg_scale", GENERATING, read_real, KNOB(cfg_scale), .min = 1, .max = FLT_MAX, .neutral = 1,
     .alias = "guidance_scale", .about = "Classifier-free guidance away from `negative_prompt`. 1 is off"},
    {"allowed_token_ids", GENERATING, read_token_ids, AT(sampling.allowed_tokens), .min = 1, .max = MAX_BODY_VALUES,
     .about = "The only tokens that may be drawn"},
    {"bad_words", GENERATING, read_bad_words, AT(sampling), .max = MAX_BAD_WORDS, .schema = "BadWords",
     .about = "Words whose tokens may not be completed, with or without a space before them"},
    {"logits_processors", GENERATING, read_processors, AT(sampling), .max = MAX_PROCESSOR_CALLS,
     .schema = "LogitsProcessors",
     .about = "Plug-ins that the operator loaded with `--logits-processor`, in the order to run them"},

    /* Fields of OpenAI, vLLM, SGLang, llama.cpp and transformers that would change the output. */
    {"suffix", SCOPE_COMPLETIONS, read_unimplemented, .neutral_json = "\"\""},
    {"guided_grammar", GENERATING, .read = read_unimplemented, .alias = "ebnf"},
    {"guided_whitespace_pattern", GENERATING, .read = read_unimplemented},
    {"structured_outputs.grammar", GENERATING, .read = read_unimplemented},
    {"structured_outputs.structural_tag", GENERATING, .read = read_unimplemented},
    {"structured_outputs.whitespace_pattern", GENERATING, .read = read_unimplemented},
    {"structured_outputs.disable_any_whitespace", GENERATING, read_unimplemented, .neutral_json = "false"},
    {"structured_outputs.disable_additional_properties", GENERATING, read_unimplemented, .neutral_json = "false"},
    {"grammar", GENERATING, read_unimplemented, .neutral_json = "\"\""},
    {"structural_tag", GENERATING, .read = read_unimplemented},
    {"stop_regex", GENERATING, read_unimplemented, .neutral_json = "[]"},
    {"use_beam_search", GENERATING, read_unimplemented, .neutral_json = "false"},
    {"num_beams", GENERATING, read_unimplemented, .neutral_json = "1"},
    {"length_penalty", GENERATING, read_unimplemented, .neutral_json = "1"},
    {"no_repeat_ngram_size", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"typical_p", GENERATING, read_unimplemented, .neutral_json = "1"},
    {"top_a", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"mirostat", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"dynatemp_range", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"dry_multiplier", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"xtc_probability", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"truncate_prompt_tokens", GENERATING, .read = read_unimplemented},
    {"prompt_embeds", SCOPE_COMPLETIONS, .read = read_unimplemented},
    {"lora_path", GENERATING, .read = read_unimplemented},
    {"negative_messages", SCOPE_COMPLETIONS, .read = read_unimplemented},
    {"echo", SCOPE_CHAT, read_unimplemented, .neutral_json = "false"},
    {"functions", SCOPE_CHAT, read_unimplemented, .neutral_json = "[]"},
    {"function_call", SCOPE_CHAT, read_unimplemented, .neutral_json = "\"none\""},
    {"modalities", SCOPE_CHAT, read_unimplemented, .neutral_json = "[\"text\"]"},
    {"audio", SCOPE_CHAT, .read = read_unimplemented},
    {"web_search_options", SCOPE_CHAT, .read = read_unimplemented},
    {"chat_template", TEMPLATING, .read = read_unimplemented},
    {"documents", TEMPLATING, .read = read_unimplemented},
    {"previous_response_id", SCOPE_RESPONSES, .read = read_stored_state},
    {"conversation", SCOPE_RESPONSES, .read = read_stored_state},
    {"prompt", SCOPE_RESPONSES, .read = read_stored_state},
    {"background", SCOPE_RESPONSES, read_unimplemented, .neutral_json = "false"},
    {"top_logprobs", SCOPE_RESPONSES, read_unimplemented, .neutral_json = "0"},
    {"mode", SCOPE_PAUSE, read_unimplemented, .neutral_json = "\"wait\""},
    {"update_info", SCOPE_UPDATE_WEIGHTS, .read = read_unimplemented}, /* vLLM's transfers over NCCL */

    /* Constraints. */
    {"response_format", GENERATING, read_response_format, PARSED(constraints), .schema = "ResponseFormat",
     .about = "A constraint on the text. A request may have one, here or in the fields that follow"},
    {"structured_outputs", GENERATING, .read = read_object},
    {"structured_outputs.json", GENERATING, read_schema_constraint, PARSED(constraints), .schema = "JsonSchema"},
    {"structured_outputs.json_object", GENERATING, read_object_constraint, PARSED(constraints),
     .schema = "{type: [boolean, 'null']}", .about = "The text is any JSON object"},
    {"structured_outputs.regex", GENERATING, read_regex_constraint, PARSED(constraints),
     .schema = "{type: [string, 'null']}", .about = "The whole text matches this"},
    {"structured_outputs.choice", GENERATING, read_choice_constraint, PARSED(constraints), .schema = STRINGS,
     .about = "The text is one of these"},
    {"guided_json", GENERATING, read_schema_constraint, PARSED(constraints), .alias = "json_schema",
     .schema = "JsonSchema"},
    {"guided_regex", GENERATING, read_regex_constraint, PARSED(constraints), .alias = "regex",
     .schema = "{type: [string, 'null']}", .about = "As `structured_outputs.regex`"},
    {"guided_choice", GENERATING, read_choice_constraint, PARSED(constraints), .schema = STRINGS,
     .about = "As `structured_outputs.choice`"},
    {"text", SCOPE_RESPONSES, .read = read_object},
    {"text.format", SCOPE_RESPONSES, read_text_format, PARSED(constraints), .schema = "TextFormat",
     .about = "A constraint on the text"},

    /* What to reply. */
    {"logprobs", SCOPE_COMPLETIONS, read_logprob_count, AT(sampling.logprobs), .neutral = -1,
     .about = "Give logprobs, with this many alternatives for each token, up to `--max-logprobs`"},
    {"logprobs", SCOPE_CHAT, read_boolean, AT(wants_logprobs), .about = "Give each token's logprob"},
    {"top_logprobs", SCOPE_CHAT, read_logprob_count, PARSED(top_logprobs),
     .about = "Alternatives for each token, up to `--max-logprobs`. Needs `logprobs`"},
    {"prompt_logprobs", LISTING_CHOICES, read_logprob_count, AT(prompt_logprobs), .neutral = -1,
     .about = "Score the prompt, with this many alternatives for each token, up to `--max-logprobs`"},
    {"logprobs_mode", LISTING_CHOICES, read_logprobs_mode, AT(sampling.processed_logprobs),
     .schema = "{enum: [raw, processed, raw_logprobs, processed_logprobs, null]}",
     .about = "The model's own distribution, or the one drawn from. `--logprobs-mode` sets the default"},
    {"echo", SCOPE_COMPLETIONS, read_boolean, AT(echo),
     .about = "Put the prompt before the text, and with `logprobs` score it"},
    {"return_token_ids", LISTING_CHOICES, read_boolean, AT(return_token_ids),
     .about = "Add `token_ids` and `prompt_token_ids`"},
    {"return_tokens_as_token_ids", LISTING_CHOICES, read_boolean, AT(return_tokens_as_token_ids),
     .about = "Spell the tokens in logprobs as `token_id:N`"},
    {"include_stop_str_in_output", GENERATING, read_boolean, AT(sampling.include_stop_str_in_output),
     .about = "Keep the stop in the text"},
    {"skip_special_tokens", GENERATING, read_boolean, AT(sampling.skip_special_tokens), .neutral = true,
     .about = "Leave special tokens out of the text"},
    {"stream", GENERATING, read_boolean, AT(stream), .about = "Reply with server-sent events"},
    {"stream_options", SCOPE_RESPONSES, read_object, .about = NO_EFFECT},
    {"stream_options", LISTING_CHOICES, .read = read_object},
    {"stream_options.include_usage", LISTING_CHOICES, read_boolean, AT(include_usage),
     .about = "End with a chunk that has the usage"},
    {"stream_options.continuous_usage_stats", LISTING_CHOICES, read_boolean, AT(continuous_usage_stats),
     .about = "Put the usage in every chunk"},

    /* Prompts. */
    {"prompt", SCOPE_COMPLETIONS, KEEP(prompt), .required = true, .schema = "Prompts",
     .about = "Text, token ids, or a list of either, for at most 4,096 choices in all. Nothing is added to ids. An "
              "empty prompt starts from the model's BOS or end-of-text token"},
    {"prompt", SCOPE_TOKENIZE, KEEP(text_to_tokenize), .schema = "{type: [string, 'null']}",
     .about = "Either this or `messages` is required"},
    {"negative_prompt", GENERATING, KEEP(negative_prompt), .schema = "TextOrTokenIds",
     .about = "The unconditional branch of guidance. If absent or empty, the prompt's last token"},
    {"add_special_tokens", GENERATING | SCOPE_TOKENIZE, read_boolean, AT(add_special_tokens), .neutral = true,
     .about = "Add the tokenizer's BOS to a prompt that is plain text"},
    {"cache_salt", GENERATING, read_string, AT(sampling.cache_salt), .max = MAX_CACHE_SALT_BYTES,
     .about = "Share cached prefixes only with requests that have the same salt"},
    {"tokens", SCOPE_DETOKENIZE, read_token_ids, AT(tokens), .required = true, .max = MAX_BODY_VALUES},

    /* Conversations. */
    {"messages", SCOPE_CHAT, read_messages, PARSED(messages), KEEP(messages), .required = true, .max = MAX_MESSAGES,
     .schema = "Messages"},
    {"messages", SCOPE_TOKENIZE, read_messages, PARSED(messages), KEEP(messages), .max = MAX_MESSAGES,
     .schema = "OptionalMessages"},
    {"negative_messages", CONVERSING, read_messages, PARSED(negative_messages), KEEP(negative_messages),
     .max = MAX_MESSAGES, .schema = "OptionalMessages", .about = "In place of `negative_prompt`"},
    {"input", SCOPE_RESPONSES, read_input, PARSED(messages), KEEP(messages), .max = MAX_MESSAGES, .schema = "Input",
     .about = "The user's words, or the whole conversation. Required unless there are `instructions`"},
    {"instructions", SCOPE_RESPONSES, read_text, KEEP(instructions), .about = "A system message before the input"},
    {"tools", SCOPE_CHAT | SCOPE_TOKENIZE, read_tools, PARSED(tools), .max = MAX_TOOLS, .schema = "ChatTools"},
    {"tools", SCOPE_RESPONSES, read_flat_tools, PARSED(tools), .max = MAX_TOOLS, .schema = "ResponseTools"},
    {"tool_choice", TEMPLATING, KEEP(tool_choice), .schema = "ToolChoice",
     .about = "`required` and a named function are enforced by a grammar. The default is `auto`"},
    {"parallel_tool_calls", TEMPLATING, read_boolean, PARSED(tools.allows_parallel_calls), .neutral = true,
     .about = "False allows one call"},
    {"chat_template_kwargs", TEMPLATING, read_template_variables, PARSED(variables),
     .schema = "{type: [object, 'null']}", .about = "More variables for the template"},
    {"reasoning_effort", SCOPE_CHAT | SCOPE_TOKENIZE, read_text, KEEP(reasoning_effort), .about = ABOUT_EFFORT},
    {"reasoning", SCOPE_RESPONSES, .read = read_object},
    {"reasoning.effort", SCOPE_RESPONSES, read_text, KEEP(reasoning_effort), .about = ABOUT_EFFORT},
    {"add_generation_prompt", TEMPLATING, read_boolean, PARSED(add_generation_prompt), KEEP(add_generation_prompt),
     .neutral = true, .about = "Open the assistant's turn"},
    {"continue_final_message", TEMPLATING, read_boolean, PARSED(continue_final_message),
     .about = "Go on with the last message, and open no turn"},

    /* Weights. */
    {"weight_dir", SCOPE_UPDATE_WEIGHTS, read_folder, AT(weight_dir), .required = true, .max = PATH_MAX - 1,
     .about = "A folder on the server, with config.json and safetensors"},
};

const size_t field_table_size = COUNT_OF(field_table);
