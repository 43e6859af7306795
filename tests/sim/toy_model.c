#include "sim/toy_model.h"

#include "support/unit.h"

enum { TOY_MAX_STEP = 256 };

static uint64_t mix(uint64_t state, uint64_t value)
{
    state ^= value;
    return random_next(&state);
}

static uint64_t embed(int32_t token, int32_t position, uint64_t salt)
{
    return mix(mix(mix(1, salt), (uint64_t)token), (uint64_t)position);
}

void toy_logits(const int32_t *tokens, int32_t n_tokens, uint64_t salt, uint64_t *logits)
{
    uint64_t attended[TOY_LAYERS] = {0};
    for (int32_t position = 0; position < n_tokens; position++) {
        uint64_t residual = embed(tokens[position], position, salt);
        for (int layer = 0; layer < TOY_LAYERS; layer++) {
            attended[layer] = mix(attended[layer], residual);
            residual += attended[layer];
        }
        logits[position] = residual;
    }
}

uint64_t toy_guide(uint64_t logits, uint64_t negative)
{
    return mix(mix(2, logits), negative);
}

int32_t toy_draw(uint64_t logits, uint64_t seed, uint32_t choice, uint32_t position, uint32_t mask)
{
    uint64_t bits = mix(mix(mix(3, logits), seed), choice);
    int32_t token = (int32_t)((bits % 64 < 16 ? bits / 64 : position) % TOY_VOCABULARY);
    if (bits % 64 == 0)
        token = TOY_END_TOKEN;
    return mask >> token & 1 ? token : 0;
}

float toy_logprob(uint64_t logits, int32_t token)
{
    return -(float)(mix(logits, (uint64_t)token) >> 40);
}

static void sample(const struct step *step, const uint64_t *residual)
{
    for (int32_t r = 0; r < step->n_rows; r++) {
        const struct sample_row *row = &step->row[r];
        uint64_t logits = residual[step->logit_token[row->logits]];
        if (row->negative_logits >= 0)
            logits = toy_guide(logits, residual[step->logit_token[row->negative_logits]]);
        bool draws = row->scored_token < 0;
        uint32_t mask = row->mask ? *row->mask : UINT32_MAX;
        int32_t token = draws ? toy_draw(logits, row->seed, row->choice, row->position, mask) : row->scored_token;
        step->result[r] =
            (struct sample_result){.token = token, .logprob = toy_logprob(logits, token), .n_top = row->n_top};
        for (int32_t i = 0; i < row->n_top; i++)
            step->top[r * TOY_MAX_TOP + i] = (struct token_logprob){i, toy_logprob(logits, i)};
    }
}

void toy_run(const struct step *step, const uint64_t *span_salt, uint64_t (*kv)[TOY_LAYERS])
{
    uint64_t residual[TOY_MAX_STEP] = {0};
    const int32_t *table[TOY_MAX_STEP];
    assert_in_range(step->n_tokens, 1, TOY_MAX_STEP);
    int32_t n_tokens = 0;
    for (int32_t s = 0; s < step->n_spans; s++) {
        assert_int_equal(step->span[s].first_token, n_tokens);
        for (int32_t i = 0; i < step->span[s].n_tokens; i++, n_tokens++) {
            residual[n_tokens] = embed(step->token[n_tokens], step->position[n_tokens], span_salt[s]);
            table[n_tokens] = step->block_table + step->span[s].first_block;
        }
    }
    assert_int_equal(n_tokens, step->n_tokens);

    for (int layer = 0; layer < TOY_LAYERS; layer++) {
        for (int32_t i = 0; i < n_tokens; i++)
            if (step->kv_slot[i] >= 0)
                kv[step->kv_slot[i]][layer] = residual[i];
        for (int32_t i = 0; i < n_tokens; i++) {
            uint64_t attended = 0;
            for (int32_t key = 0; key <= step->position[i]; key++)
                attended =
                    mix(attended, kv[table[i][key / KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + key % KV_BLOCK_TOKENS][layer]);
            residual[i] += attended;
        }
    }
    sample(step, residual);
}
