/* The order of docs/sampling.md, for one row:
 *
 *     raw -> guidance -> bias, penalties -> hook -> mask -> edited -> top-k, top-p, min-p -> draw -> logprobs
 *
 * Weights are integers (kernels/sample_math.h), and a draw takes the first kept token, in id order, at which their
 * running sum passes the ticket. Without a filter that needs only each tile's mass and the tokens of one tile. With
 * one, it needs a shortlist of the tokens that are kept. The vocabulary is never sorted. */
#include "kernels/cpu/sampler/row.h"

bool row_workspace_init(struct row_workspace *workspace, const struct tile_ops *ops, int32_t n_vocab)
{
    return view_init(&workspace->raw, ops, n_vocab) && view_init(&workspace->negative, ops, n_vocab) &&
           view_init(&workspace->edited, ops, n_vocab) && shortlist_init(&workspace->list, n_vocab);
}

void row_workspace_free(struct row_workspace *workspace)
{
    view_free(&workspace->raw);
    view_free(&workspace->negative);
    view_free(&workspace->edited);
    shortlist_free(&workspace->list);
}

static struct sample_normaliser log_softmax(struct view *view, const struct view *source)
{
    return sample_normaliser_for(view_largest(view), 1.0f, view_weigh(view, 1.0f, source));
}

static enum sample_status guide(struct row_workspace *workspace, const float *negative_logits, float scale)
{
    struct view *raw = &workspace->raw, *negative = &workspace->negative;
    enum sample_status status = view_open(negative, negative_logits);
    if (status == SAMPLE_NOT_A_NUMBER)
        return status;
    struct guidance guidance = {.conditional = log_softmax(raw, NULL), .scale = scale};
    if (status == SAMPLE_OK) /* a branch that rules out every token has no normaliser, and needs none */
        guidance.unconditional = log_softmax(negative, NULL);
    for (int32_t tile = 0; tile < raw->n_tiles; tile++)
        raw->ops->guide(view_replace_tile(&workspace->edited, tile), raw->tile[tile], negative->tile[tile], &guidance);
    return SAMPLE_OK;
}

static void bias_and_penalise(struct view *view, const struct sample_row *row)
{
    for (int32_t first = 0; row->dense_bias && first < view->n_vocab; first += TILE_TOKENS)
        view->ops->add_bias(view_write_tile(view, first / TILE_TOKENS), row->dense_bias + first,
                            MIN(TILE_TOKENS, view->n_vocab - first));
    for (int32_t i = 0; i < row->n_edits; i++) {
        const struct token_edit *edit = &row->edits[i];
        float *logit = view_write_tile(view, edit->token / TILE_TOKENS) + edit->token % TILE_TOKENS;
        *logit = sample_edit(*logit, edit, &row->knobs);
    }
}

enum sample_status row_edit(struct row_workspace *workspace, const struct sample_row *row, const float *logits,
                            int64_t stride)
{
    enum sample_status status = view_open(&workspace->raw, logits + row->logits * stride);
    if (status != SAMPLE_OK || row_is_scored(row))
        return status;
    view_begin_edits(&workspace->edited, &workspace->raw);
    if (row->negative_logits >= 0 && row->knobs.cfg_scale > 1.0f)
        status = guide(workspace, logits + row->negative_logits * stride, row->knobs.cfg_scale);
    if (status != SAMPLE_OK)
        return status;
    bias_and_penalise(&workspace->edited, row);
    if (row->hook)
        view_write_all(&workspace->edited);
    return SAMPLE_OK;
}

/* Every filter keeps a prefix of the ranking, so these describe the distribution that the token came from. */
struct draw {
    int32_t token;
    int32_t n_kept; /* may count tokens at minus infinity */
    uint64_t total;
};

static uint64_t ticket_for(const struct sample_row *row, uint64_t total)
{
    return sample_ticket(row->seed, row->choice, row->position, total);
}

static struct draw draw_unfiltered(struct row_workspace *workspace, const struct sample_row *row)
{
    struct view *view = &workspace->edited;
    uint64_t total = view_weigh(view, row->knobs.temperature, &workspace->raw);
    uint64_t ticket = ticket_for(row, total);
    int32_t tile = 0;
    for (; view->mass[tile] <= ticket; tile++)
        ticket -= view->mass[tile];
    shortlist_tile(&workspace->list, view, tile);
    return (struct draw){sample_standing_token(shortlist_draw(&workspace->list, ticket)), view->n_vocab, total};
}

static struct draw draw_filtered(struct row_workspace *workspace, const struct sample_row *row)
{
    const struct sample_knobs *knobs = &row->knobs;
    struct view *view = &workspace->edited;
    struct shortlist *list = &workspace->list;
    struct sample_curve curve = sample_curve_for(view_largest(view), knobs->temperature);
    uint32_t min_p_key = 0;
    if (knobs->min_p > 0.0f)
        min_p_key = sample_lowest_key(sample_min_p_weight(knobs->min_p), view->largest_key, curve);

    if (knobs->top_k > 0) {
        shortlist_best(list, view, knobs->top_k);
        shortlist_weigh(list, view, curve);
        if (knobs->top_p < 1.0f)
            shortlist_keep_mass(list, sample_top_p_mass(knobs->top_p, list->total));
        if (min_p_key > 0)
            shortlist_keep_from(list, min_p_key);
    } else if (knobs->top_p < 1.0f) {
        uint64_t total = view_weigh(view, knobs->temperature, &workspace->raw);
        shortlist_nucleus(list, view, sample_top_p_mass(knobs->top_p, total), min_p_key);
    } else {
        shortlist_at_least(list, view, min_p_key);
        shortlist_weigh(list, view, curve);
    }
    uint64_t drawn = shortlist_draw(list, ticket_for(row, list->total));
    return (struct draw){sample_standing_token(drawn), list->count, list->total};
}

static void report_logprobs(struct shortlist *list, const struct view *view, struct sample_normaliser normaliser,
                            int32_t n_top, struct sample_result *result, struct token_logprob *top)
{
    result->logprob = sample_logprob(view_logit(view, result->token), normaliser);
    result->rank = view_rank(view, result->token);
    if (n_top == 0)
        return;
    shortlist_best(list, view, n_top);
    shortlist_sort(list);
    result->n_top = list->count;
    for (int32_t i = 0; i < list->count; i++) {
        top[i].token = sample_standing_token(list->standing[i]);
        top[i].logprob = sample_logprob(sample_standing_logit(list->standing[i]), normaliser);
    }
}

static enum sample_status apply_mask(struct row_workspace *workspace, const struct sample_row *row)
{
    struct view *view = &workspace->edited;
    if (row->hook && !view_check_hooked(view))
        return SAMPLE_NOT_A_NUMBER;
    if (row->mask)
        view_mask(view, row->mask);
    view_finish_edits(view, &workspace->raw);
    return view->largest_key > 0 ? SAMPLE_OK : SAMPLE_NOTHING_LEFT;
}

static bool is_filtered(const struct sample_knobs *knobs)
{
    return knobs->temperature > 0.0f && (knobs->top_k > 0 || knobs->top_p < 1.0f || knobs->min_p > 0.0f);
}

static struct draw draw_token(struct row_workspace *workspace, const struct sample_row *row)
{
    const struct sample_knobs *knobs = &row->knobs;
    if (knobs->temperature == 0.0f)
        return (struct draw){sample_standing_token(view_best(&workspace->edited)), workspace->edited.n_vocab, 0};
    return is_filtered(knobs) ? draw_filtered(workspace, row) : draw_unfiltered(workspace, row);
}

/* Just after the draw, while the list is still the one that a filter left. */
static uint64_t find_worst_kept(const struct shortlist *list, const struct sample_row *row)
{
    if (!is_filtered(&row->knobs))
        return 0;
    uint64_t worst = UINT64_MAX;
    for (int32_t i = 0; i < list->count; i++)
        worst = MIN(worst, list->standing[i]);
    return worst;
}

/* The same. A token whose weight rounds to 0 had no chance. */
static void report_kept(struct row_workspace *workspace, const struct sample_row *row, int32_t drawn)
{
    struct view *view = &workspace->edited;
    struct shortlist *list = &workspace->list;
    memset(row->kept, 0, mask_words(view->n_vocab) * sizeof *row->kept);
    row->kept[drawn / 32] = 1u << (drawn % 32);
    if (row->knobs.temperature == 0.0f)
        return;
    if (!is_filtered(&row->knobs)) {
        shortlist_at_least(list, view, sample_lowest_key(1, view->largest_key, view->curve));
        shortlist_weigh(list, view, view->curve);
    }
    for (int32_t i = 0; i < list->count; i++) {
        int32_t token = sample_standing_token(list->standing[i]);
        row->kept[token / 32] |= (uint32_t)(list->weight[i] > 0) << (token % 32);
    }
}

/* A token that stands below `worst_kept` was filtered out. */
static void report_named(const struct view *view, struct sample_normaliser normaliser, uint64_t worst_kept,
                         const struct sample_row *row)
{
    for (int32_t i = 0; i < row->n_named; i++) {
        int32_t token = row->named[i].token;
        float logit = token >= 0 ? view_logit(view, token) : -INFINITY;
        bool is_kept = sample_standing(sample_key(logit), token) >= worst_kept;
        row->named[i].logprob = is_kept ? sample_logprob(logit, normaliser) : -INFINITY;
    }
}

enum sample_status row_draw(struct row_workspace *workspace, const struct sample_row *row, struct sample_result *result,
                            struct token_logprob *top)
{
    struct view *raw = &workspace->raw, *edited = &workspace->edited;
    bool wants_raw = row->n_top >= 0 && (row_is_scored(row) || !row->processed);
    if (wants_raw) /* before the draw, which can then reuse these weights at temperature 1 */
        view_weigh(raw, 1.0f, NULL);

    result->token = row->scored_token;
    if (!row_is_scored(row)) {
        enum sample_status status = apply_mask(workspace, row);
        if (status != SAMPLE_OK)
            return status;
        struct draw draw = draw_token(workspace, row);
        result->token = draw.token;
        uint64_t worst_kept = row->n_named > 0 ? find_worst_kept(&workspace->list, row) : 0;
        if (row->kept)
            report_kept(workspace, row, draw.token);
        if (row->n_top >= 0 && row->processed) {
            float temperature = row->knobs.temperature;
            struct sample_normaliser normaliser =
                temperature == 0.0f ? log_softmax(edited, raw)
                                    : sample_normaliser_for(view_largest(edited), temperature, draw.total);
            report_logprobs(&workspace->list, edited, normaliser, MIN(row->n_top, draw.n_kept), result, top);
            report_named(edited, normaliser, worst_kept, row);
        }
    }
    if (wants_raw) {
        struct sample_normaliser normaliser = log_softmax(raw, NULL);
        report_logprobs(&workspace->list, raw, normaliser, row->n_top, result, top);
        report_named(raw, normaliser, 0, row);
    }
    return SAMPLE_OK;
}
