/* The conv op. An item is a band of columns of one span. The state is the last inputs, [n_taps - 1][width], oldest
 * first, so it simply stands for the rows before the span's. */
#include "kernels/cpu/activation.h"
#include "kernels/cpu/ops.h"

enum { BAND = 512 };

struct convolution {
    const struct workspace *workspace;
    const struct op *op;
    int32_t n_bands;
};

struct band {
    const struct rows *input;
    const struct span *span;
    const float *before;  /* the state, or NULL at the start of a sequence */
    int32_t first, count; /* columns */
    int32_t n_kept;
};

/* The band of the span's token `index`, which is negative for one of the state's. */
static const float *input_at(const struct band *band, int32_t index)
{
    static const float zeros[BAND];
    if (index >= 0)
        return row_start(band->input, band->span->first_token + index) + band->first;
    return band->before ? band->before + (int64_t)(band->n_kept + index) * band->input->width + band->first : zeros;
}

static void convolve_token(const struct convolution *convolution, const struct band *band, int32_t index)
{
    const struct conv_op *op = &convolution->op->conv;
    const struct rows *output = &convolution->workspace->value[convolution->op->output];
    const float *taps = vector_of(convolution->workspace, op->taps) + band->first;
    const float *bias = vector_of(convolution->workspace, op->bias), *input[MAX_TAPS];
    for (int32_t tap = 0; tap < op->n_taps; tap++)
        input[tap] = input_at(band, index + tap - band->n_kept);
    float *to = element_of(output, band->span->first_token + index, band->first);
    for (int32_t i = 0; i < band->count; i += CHUNK, to += output->chunk_stride) {
        vmask inside = vmask_first(band->count - i);
        vec sum = bias ? vec_load(bias + band->first + i) : vec_set(0.0f);
        for (int32_t tap = 0; tap < op->n_taps; tap++)
            sum = vec_fma(vec_load_masked(input[tap] + i, inside), vec_load(taps + tap * output->width + i), sum);
        vec_store(to, vec_select(inside, vec_activate(op->activation, sum), vec_set(0.0f)));
    }
}

/* A save may overwrite the state that another still has to read, so all are gathered first. */
static void save_band(const struct band *band, const struct state_pool *pool)
{
    float kept[SPAN_MAX_SAVES][MAX_TAPS - 1][BAND];
    const struct state_save *save = band->span->save;
    size_t bytes = band->count * sizeof(float);
    for (int i = 0; i < SPAN_MAX_SAVES; i++)
        for (int32_t row = 0; save[i].n_tokens > 0 && row < band->n_kept; row++)
            memcpy(kept[i][row], input_at(band, save[i].n_tokens - band->n_kept + row), bytes);
    for (int i = 0; i < SPAN_MAX_SAVES; i++)
        for (int32_t row = 0; save[i].n_tokens > 0 && row < band->n_kept; row++)
            memcpy(state_in(pool, save[i].slot) + (int64_t)row * band->input->width + band->first, kept[i][row], bytes);
}

static void convolve_band(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct convolution *convolution = context;
    const struct workspace *workspace = convolution->workspace;
    const struct state_pool *pool = &workspace->state[convolution->op->conv.state];
    struct band band = {
        .input = &workspace->value[convolution->op->input],
        .span = &workspace->step->span[item / convolution->n_bands],
        .first = item % convolution->n_bands * BAND,
        .n_kept = convolution->op->conv.n_taps - 1,
    };
    band.before = state_before(pool, workspace->step, band.span);
    band.count = MIN(band.input->width - band.first, BAND);
    for (int32_t index = 0; index < band.span->n_tokens; index++)
        convolve_token(convolution, &band, index);
    save_band(&band, pool);
}

void VARIANT(conv)(struct workspace *workspace, const struct op *op)
{
    struct convolution convolution = {workspace, op, .n_bands = divide_up(workspace->value[op->input].width, BAND)};
    pool_for(workspace->pool, workspace->step->n_spans * convolution.n_bands, convolve_band, &convolution);
}
