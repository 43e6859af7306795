/* Packs rows into pinned staging, plans the passes that each needs, and launches them. The device has a buffer of
 * the same size, so a staged pointer becomes a device address by its offset.
 *
 *     | rows | three task lists | edits and masks ... front ->      <- back ... new dense biases |
 *
 *     upload -> scan and weigh, for guidance -> scan -> weigh -> draw -> report -> mark_kept
 *
 * Passes that no row needs are left out. Staging is not written again until the stream has been waited for. A dense
 * bias stays on the device between steps, and one that this wave uses is never evicted by it. */
#include "kernels/cuda/sampler/wave.h"

#include "base/util.h"

static void *take_front(struct wave *wave, size_t count, size_t size)
{
    void *memory = wave->sampler->staging + wave->front;
    wave->front += staged_bytes(count, size);
    return memory;
}

static void *on_device(const struct wave *wave, const void *staged)
{
    return wave->sampler->device_staging + ((const char *)staged - wave->sampler->staging);
}

bool wave_wait(struct wave *wave, struct error *error)
{
    wave->staging_busy = false;
    return cuda_ok(cudaStreamSynchronize(wave->sampler->config.stream), "waiting for the sampler", error);
}

static bool begin(struct wave *wave, struct error *error)
{
    if (wave->staging_busy && !wave_wait(wave, error))
        return false;
    *wave = (struct wave){.sampler = wave->sampler, .step = wave->step, .back = wave->sampler->staging_bytes};
    wave->sampler->n_waves++;
    wave->row = take_front(wave, wave->step->n_rows, sizeof *wave->row);
    struct task_list *lists[TASK_LISTS] = {&wave->guidance, &wave->scan, &wave->weigh};
    for (int32_t i = 0; i < TASK_LISTS; i++)
        lists[i]->task = take_front(wave, TASKS_PER_ROW * wave->step->n_rows, sizeof(struct view_task));
    return true;
}

/* Dense biases */

static bool holds_bias(const struct cached_bias *cached, uint64_t id)
{
    return cached->last_wave > 0 && cached->id == id;
}

/* The entry that has this bias, or else the least recently used. */
static struct cached_bias *entry_for_bias(struct cuda_sampler *sampler, uint64_t id)
{
    struct cached_bias *oldest = sampler->cached_bias;
    for (struct cached_bias *cached = oldest; cached < sampler->cached_bias + sampler->n_biases; cached++) {
        if (holds_bias(cached, id))
            return cached;
        oldest = cached->last_wave < oldest->last_wave ? cached : oldest;
    }
    return oldest;
}

static bool stage_bias(struct wave *wave, const struct sample_row *source, struct device_row *row, struct error *error)
{
    struct cuda_sampler *sampler = wave->sampler;
    struct cached_bias *cached = entry_for_bias(sampler, source->dense_bias_id);
    float *bias = sampler->bias + (cached - sampler->cached_bias) * sampler->padded_vocab;
    bool is_there = holds_bias(cached, source->dense_bias_id);
    *cached = (struct cached_bias){source->dense_bias_id, sampler->n_waves};
    row->dense_bias = bias;
    if (is_there)
        return true;
    size_t bytes = sampler->padded_vocab * sizeof *bias;
    wave->back -= bytes;
    char *staged = sampler->staging + wave->back;
    memcpy(staged, source->dense_bias, sampler->config.n_vocab * sizeof *bias);
    return cuda_ok(cudaMemcpyAsync(bias, staged, bytes, cudaMemcpyHostToDevice, sampler->upload_stream),
                   "uploading a logit bias", error);
}

/* Edits and masks */

static void stage_edits(struct wave *wave, const struct sample_row *source, struct device_row *row)
{
    struct token_edit *edits = take_front(wave, source->n_edits, sizeof *edits);
    memcpy(edits, source->edits, source->n_edits * sizeof *edits);
    int32_t n_tiles = wave->sampler->n_tiles;
    int32_t *first_edit = take_front(wave, n_tiles + 1, sizeof *first_edit);
    for (int32_t tile = 0, i = 0; tile <= n_tiles; tile++) {
        while (i < source->n_edits && source->edits[i].token < tile * TILE_TOKENS)
            i++;
        first_edit[tile] = i;
    }
    row->edits = on_device(wave, edits);
    row->first_edit = on_device(wave, first_edit);
}

static const uint32_t *stage_mask(struct wave *wave, const uint32_t *mask)
{
    for (int32_t i = 0; i < REMEMBERED_MASKS; i++)
        if (wave->mask[i].host == mask)
            return wave->mask[i].device;
    size_t n_words = mask_words(wave->sampler->config.n_vocab), n_padded = wave->sampler->padded_vocab / 32;
    uint32_t *staged = take_front(wave, n_padded, sizeof *staged);
    memcpy(staged, mask, n_words * sizeof *staged);
    memset(staged + n_words, 0xff, (n_padded - n_words) * sizeof *staged);
    int32_t place = wave->n_masks++ % REMEMBERED_MASKS;
    wave->mask[place].host = mask;
    return wave->mask[place].device = on_device(wave, staged);
}

/* Rows */

/* The row without what this stage ignores. */
static struct sample_row row_at_stage(struct sample_row row, enum row_stage stage)
{
    bool scored = row.scored_token >= 0;
    if (scored || stage == STAGE_AFTER_HOOK) {
        row.dense_bias = NULL;
        row.n_edits = 0;
    }
    if (scored || stage == STAGE_AFTER_HOOK || row.knobs.cfg_scale <= 1.0f)
        row.negative_logits = -1;
    if (scored || stage == STAGE_BEFORE_HOOK) {
        row.mask = NULL;
        row.knobs.temperature = 0.0f;
        row.processed = false;
        row.kept = NULL;
    }
    if (stage == STAGE_BEFORE_HOOK) {
        row.n_top = -1;
        row.n_named = 0;
    }
    return row;
}

static bool fits(const struct wave *wave, const struct sample_row *row)
{
    bool needs_upload = false;
    if (row->dense_bias) {
        const struct cached_bias *cached = entry_for_bias(wave->sampler, row->dense_bias_id);
        needs_upload = !holds_bias(cached, row->dense_bias_id);
        if (needs_upload && cached->last_wave == wave->sampler->n_waves)
            return false;
    }
    return staged_row_bytes(wave->sampler, row->n_edits, needs_upload, row->mask) <= wave->back - wave->front;
}

static struct device_row describe(const struct cuda_sampler *sampler, const struct sample_row *source, size_t index,
                                  enum row_stage stage)
{
    bool guided = source->negative_logits >= 0;
    bool edited = stage != STAGE_WHOLE || guided || source->dense_bias || source->n_edits > 0 || source->mask;
    struct device_row row = {
        .drawn_view = edited ? VIEW_EDITED : VIEW_RAW,
        .reported_view = edited && source->processed ? VIEW_EDITED : VIEW_RAW,
        .knobs = source->knobs,
        .seed = source->seed,
        .choice = source->choice,
        .position = source->position,
        .scored_token = source->scored_token,
        .n_top = source->n_top,
        .guided = guided,
        .processed = source->processed,
        .stops_for_hook = stage == STAGE_BEFORE_HOOK,
        .mass = sampler->mass + index * sampler->n_tiles,
        .result = sampler->result + index,
        .top = sampler->top + index * sampler->config.limits.max_top,
        .named = sampler->named + index * sampler->config.limits.max_top,
        .n_named = source->n_named,
        .kept = source->kept ? sampler->kept + index * sampler->padded_vocab / 32 : NULL,
    };
    for (int32_t view = 0; view < VIEW_COUNT; view++) {
        int32_t logits = view == VIEW_NEGATIVE && guided ? source->negative_logits : source->logits;
        row.view[view].logits = sampler->config.logits + logits * sampler->config.stride;
        row.view[view].peak = sampler->peak + (index * VIEW_COUNT + view) * sampler->n_tiles;
    }
    struct logit_view *view = &row.view[VIEW_EDITED];
    view->copy = sampler->copy + index * sampler->padded_vocab;
    view->copied = sampler->copied + index * sampler->n_tiles;
    if (stage == STAGE_AFTER_HOOK)
        view->logits = view->copy;
    return row;
}

static void add_task(const struct wave *wave, struct task_list *list, struct view_task task)
{
    task.row = wave->n_rows;
    list->task[list->count++] = task;
}

static void plan_scans(struct wave *wave, const struct device_row *row, enum row_stage stage)
{
    if (row->guided) {
        add_task(wave, &wave->guidance, (struct view_task){.view = VIEW_RAW, .for_softmax = true});
        add_task(wave, &wave->guidance, (struct view_task){.view = VIEW_NEGATIVE, .for_softmax = true});
    }
    if (stage == STAGE_AFTER_HOOK)
        add_task(wave, &wave->scan, (struct view_task){.view = VIEW_RAW});
    bool with_raw = row->drawn_view == VIEW_EDITED && !row->guided && stage != STAGE_AFTER_HOOK;
    add_task(wave, &wave->scan, (struct view_task){.view = row->drawn_view, .with_raw = with_raw});
}

/* Greedy, min-p and a small top-k need no second pass: the peaks lead to their few tiles. */
static void plan_weighing(struct wave *wave, struct device_row *row, size_t index)
{
    const struct cuda_sampler *sampler = wave->sampler;
    const struct sample_knobs *knobs = &row->knobs;
    bool draws = knobs->temperature > 0.0f;
    bool wide_cut = knobs->top_k > 0 ? knobs->top_k > sampler->n_tiles : knobs->top_p < 1.0f;
    if (draws && wide_cut && sampler->config.n_vocab > SHORTLIST_TOKENS)
        row->tally = sampler->tally + index * TALLY_BINS;
    bool for_draw = row->tally || (draws && knobs->top_k == 0 && (knobs->top_p < 1.0f || knobs->min_p == 0.0f));
    bool for_softmax = row->n_top >= 0 && (row->processed ? !draws : !row->guided);

    bool together = for_draw && for_softmax && row->drawn_view == row->reported_view && knobs->temperature == 1.0f;
    if (for_draw)
        add_task(wave, &wave->weigh,
                 (struct view_task){.view = row->drawn_view, .for_draw = true, .for_softmax = together});
    if (for_softmax && !together)
        add_task(wave, &wave->weigh, (struct view_task){.view = row->reported_view, .for_softmax = true});
}

bool wave_add(struct wave *wave, int32_t index, enum row_stage stage, struct error *error)
{
    struct sample_row source = row_at_stage(wave->step->row[index], stage);
    if (wave->n_rows > 0 && !fits(wave, &source) && !wave_launch(wave, error))
        return false;
    if (wave->n_rows == 0 && !begin(wave, error))
        return false;

    struct device_row *row = &wave->row[wave->n_rows];
    *row = describe(wave->sampler, &source, index, stage);
    if (source.dense_bias && !stage_bias(wave, &source, row, error))
        return false;
    if (source.n_edits > 0)
        stage_edits(wave, &source, row);
    if (source.mask)
        row->mask = stage_mask(wave, source.mask);
    for (int32_t i = 0; i < source.n_named; i++)
        row->named[i].token = source.named[i].token;
    plan_scans(wave, row, stage);
    plan_weighing(wave, row, index);
    wave->reports |= row->n_top >= 0;
    wave->marks_kept |= row->kept != NULL;
    wave->n_rows++;
    return true;
}

/* Launching */

static bool upload(const struct wave *wave, struct error *error)
{
    const struct cuda_sampler *sampler = wave->sampler;
    const char *action = "uploading the sampler's rows";
    return cuda_ok(cudaMemcpyAsync(sampler->device_staging, sampler->staging, wave->front, cudaMemcpyHostToDevice,
                                   sampler->upload_stream),
                   action, error) &&
           cuda_ok(cudaEventRecord(sampler->uploaded, sampler->upload_stream), action, error) &&
           cuda_ok(cudaStreamWaitEvent(sampler->config.stream, sampler->uploaded, 0), action, error);
}

static cudaError_t launch_passes(const struct wave *wave, struct sampler_batch batch, struct task_list scan,
                                 struct task_list weigh)
{
    cudaStream_t stream = wave->sampler->config.stream;
    cudaError_t status = cudaSuccess;
    if (scan.count > 0)
        status = launch_sampler_scan(batch, on_device(wave, scan.task), scan.count, stream);
    if (status == cudaSuccess && weigh.count > 0)
        status = launch_sampler_weigh(batch, on_device(wave, weigh.task), weigh.count, stream);
    return status;
}

bool wave_launch(struct wave *wave, struct error *error)
{
    if (wave->n_rows == 0)
        return true;
    const struct cuda_sampler_config *config = &wave->sampler->config;
    struct sampler_batch batch = {
        .row = on_device(wave, wave->row),
        .n_rows = wave->n_rows,
        .n_vocab = config->n_vocab,
        .n_tiles = wave->sampler->n_tiles,
        .n_multiprocessors = config->n_multiprocessors,
        .has_guidance = wave->guidance.count > 0,
    };
    wave->n_rows = 0;
    wave->staging_busy = true;
    const char *action = "launching the sampler";
    return upload(wave, error) && cuda_ok(launch_passes(wave, batch, wave->guidance, wave->guidance), action, error) &&
           cuda_ok(launch_passes(wave, batch, wave->scan, wave->weigh), action, error) &&
           cuda_ok(launch_sampler_draw(batch, config->stream), action, error) &&
           (!wave->reports || cuda_ok(launch_sampler_report(batch, config->stream), action, error)) &&
           (!wave->marks_kept || cuda_ok(launch_sampler_mark_kept(batch, config->stream), action, error));
}
