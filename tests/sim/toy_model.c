#include "sim/toy_model.h"

#include "base/util.h"
#include "support/unit.h"

enum { TOY_MAX_STEP = 256 };

static double now;

double toy_clock(void)
{
    return now;
}

void toy_take_time(struct toy_speed speed, const struct step *step)
{
    double seconds = 0;
    for (int32_t i = 0; i < step->n_tokens; i++)
        seconds += speed.per_token * (1 + speed.per_position * step->position[i]);
    if (speed.tile > 0)
        seconds += speed.per_token * (double)(round_up(step->n_tokens, speed.tile) - step->n_tokens);
    now += MAX(seconds, speed.least);
}

void toy_init(struct toy_model *model, struct pools pools, int32_t window, struct arena *arena)
{
    *model = (struct toy_model){
        .window = pools.n_window_blocks > 0 ? window : 0,
        .states = pools.n_states > 0 ? arena_alloc(arena, (size_t)pools.n_states, sizeof(uint64_t)) : NULL,
        .window_kv = arena_alloc(arena, (size_t)pools.n_window_blocks, sizeof(uint64_t[KV_BLOCK_TOKENS])),
    };
    for (size_t i = 0; i < COUNT_OF(model->full_kv); i++)
        model->full_kv[i] = arena_alloc(arena, (size_t)pools.n_blocks, sizeof(uint64_t[KV_BLOCK_TOKENS]));
}

static uint64_t mix(uint64_t state, uint64_t value)
{
    state ^= value;
    return random_next(&state);
}

static uint64_t embed(int32_t token, int32_t position, uint64_t salt)
{
    return mix(mix(mix(1, salt), (uint64_t)token), (uint64_t)position);
}

/* Attention is a sum of these, so the oracle can keep it running. */
static uint64_t weigh(uint64_t cell, int32_t position)
{
    return mix(cell, (uint64_t)position);
}

void toy_logits(const struct toy_model *model, const int32_t *tokens, int32_t n_tokens, uint64_t salt, uint64_t *logits)
{
    uint64_t state = 0, in_window = 0, weight[TOY_MAX_CONTEXT], in_all[COUNT_OF(model->full_kv)] = {0};
    for (int32_t position = 0; position < n_tokens; position++) {
        uint64_t residual = embed(tokens[position], position, salt);
        if (model->states)
            residual += state = mix(state, residual);
        if (model->window > 0) {
            in_window += weight[position] = weigh(residual, position);
            in_window -= position >= model->window ? weight[position - model->window] : 0;
            residual += in_window;
        }
        for (size_t layer = 0; layer < COUNT_OF(in_all); layer++)
            residual += in_all[layer] += weigh(residual, position);
        logits[position] = residual;
    }
}

uint64_t toy_guide(uint64_t logits, uint64_t negative)
{
    return mix(mix(2, logits), negative);
}

int32_t toy_draw(const struct toy_model *model, uint64_t logits, uint64_t seed, uint32_t choice, uint32_t position,
                 uint32_t mask)
{
    uint64_t bits = mix(mix(mix(3, logits), seed), choice);
    int32_t token = (int32_t)((bits % 64 < 16 || model->never_repeats ? bits / 64 : position) % TOY_VOCABULARY);
    if (bits % 64 == 0)
        token = TOY_END_TOKEN;
    return mask >> token & 1 ? token : 0;
}

float toy_logprob(uint64_t logits, int32_t token)
{
    return -(float)(mix(logits, (uint64_t)token) >> 40);
}

static void sample(const struct toy_model *model, const struct step *step, const uint64_t *residual)
{
    for (int32_t r = 0; r < step->n_rows; r++) {
        const struct sample_row *row = &step->row[r];
        uint64_t logits = residual[step->logit_token[row->logits]];
        if (row->negative_logits >= 0)
            logits = toy_guide(logits, residual[step->logit_token[row->negative_logits]]);
        bool draws = row->scored_token < 0;
        uint32_t mask = row->mask ? *row->mask : UINT32_MAX;
        int32_t token =
            draws ? toy_draw(model, logits, row->seed, row->choice, row->position, mask) : row->scored_token;
        step->result[r] =
            (struct sample_result){.token = token, .logprob = toy_logprob(logits, token), .n_top = row->n_top};
        for (int32_t i = 0; i < row->n_top; i++)
            step->top[r * TOY_MAX_TOP + i] = (struct token_logprob){i, toy_logprob(logits, i)};
    }
}

static void scan(uint64_t *states, const struct step *step, const struct span *span, uint64_t *residual)
{
    uint64_t state = step->position[span->first_token] > 0 ? states[span->state] : 0;
    for (int32_t i = 0; i < span->n_tokens; i++) {
        residual[span->first_token + i] += state = mix(state, residual[span->first_token + i]);
        for (const struct state_save *save = span->save; save < span->save + SPAN_MAX_SAVES; save++)
            if (save->n_tokens == i + 1)
                states[save->slot] = state;
    }
}

struct paged_layer {
    uint64_t *kv;
    const int32_t *slot, *table;
    int32_t window;
};

static void attend(struct paged_layer layer, const struct step *step, uint64_t *residual)
{
    for (int32_t i = 0; i < step->n_tokens; i++)
        if (layer.slot[i] >= 0)
            layer.kv[layer.slot[i]] = residual[i];
    for (const struct span *span = step->span; span < step->span + step->n_spans; span++)
        for (int32_t i = span->first_token; i < span->first_token + span->n_tokens; i++)
            for (int32_t key = MAX(step->position[i] - layer.window + 1, 0); key <= step->position[i]; key++) {
                int32_t block = layer.table[span->first_block + key / KV_BLOCK_TOKENS];
                residual[i] += weigh(layer.kv[block * KV_BLOCK_TOKENS + key % KV_BLOCK_TOKENS], key);
            }
}

void toy_run(const struct toy_model *model, const struct step *step, const uint64_t *span_salt)
{
    uint64_t residual[TOY_MAX_STEP] = {0};
    assert_in_range(step->n_tokens, 1, TOY_MAX_STEP);
    int32_t n_tokens = 0;
    for (int32_t s = 0; s < step->n_spans; s++) {
        assert_int_equal(step->span[s].first_token, n_tokens);
        for (int32_t i = 0; i < step->span[s].n_tokens; i++, n_tokens++)
            residual[n_tokens] = embed(step->token[n_tokens], step->position[n_tokens], span_salt[s]);
        if (model->states)
            scan(model->states, step, &step->span[s], residual);
    }
    assert_int_equal(n_tokens, step->n_tokens);

    if (model->window > 0)
        attend((struct paged_layer){model->window_kv, step->window_slot, step->window_table, model->window}, step,
               residual);
    for (size_t i = 0; i < COUNT_OF(model->full_kv); i++)
        attend((struct paged_layer){model->full_kv[i], step->kv_slot, step->block_table, TOY_MAX_CONTEXT}, step,
               residual);
    sample(model, step, residual);
}
