/* The engine: one thread that owns the scheduler, the KV blocks and the back end. Any thread may call these. */
#pragma once

#include "base/histogram.h"
#include "engine/request.h"
#include "grammar/grammar.h"
#include "sampling/plugins.h"

struct engine;

/* What the front end needs to validate requests. Constant while the engine lives. */
struct engine_info {
    const struct tokenizer *tokenizer;
    struct grammar_compiler *grammars;
    const struct plugins *plugins;
    int32_t n_vocab;       /* logits in a row */
    int32_t max_model_len; /* prompt and output together */
    int32_t max_logprobs;
    int32_t start_token; /* what an empty prompt starts from, or -1 */
};

/* Counts of choices, blocks and tokens as of the last step. Reading them never waits for a step. */
struct engine_stats {
    int64_t n_running, n_waiting;
    int64_t n_blocks, n_held_blocks;
    int64_t n_steps, n_preemptions;
    int64_t n_prompt_tokens, n_cached_tokens, n_generated_tokens;
    int64_t n_computed_tokens; /* positions that went through the model */
    int64_t n_guesses, n_right_guesses;
    int64_t n_stopped, n_cut_short; /* choices that ended with `stop`, and with `length` */
    /* For each choice: from its request's arrival until it joined the batch, drew a token and ended. */
    struct histogram until_start, until_first_token, until_end;
    struct histogram between_tokens;

    double step_began; /* on the clock, or 0 while the engine is idle or runs a command */
    bool failed;       /* the device is lost */
};

const struct engine_info *engine_info(const struct engine *engine);
struct engine_stats engine_stats(struct engine *engine);

/* The last refusal: a prompt that leaves no room in the context or could not fit the KV pool alone, or a full queue.
 * The engine takes its own reference; the caller closes the request either way. */
bool engine_submit(struct engine *engine, struct request *request, struct error *error);

enum engine_command {
    ENGINE_PAUSE, /* holds requests that have not started, and is done when the others have finished */
    ENGINE_RESUME,
    ENGINE_UPDATE_WEIGHTS, /* holds them too, for as long as it takes */
};

/* Commands run in the order given, even if their request is closed meanwhile. `request` is a fresh one, which ends or
 * fails when the command has run, and then has the fingerprint. `folder` is for new weights, and lives in its arena. */
bool engine_command(struct engine *engine, struct request *request, enum engine_command command, const char *folder,
                    struct error *error);
