/* Copy-on-write by the tile. After a bias on one token of tile 1:
 *
 *     raw.tile       0          1          2
 *                    |          |          |
 *     logits       [ ........ | ........ | ........ ]
 *                    |                     |
 *     edited.tile    0          1          2
 *                               |
 *     edited.copies [         | ...x.... |          ]
 *
 * Two views that point at the same tile have the same peak there and, under the same curve, the same mass, so the
 * edited view computes those only for tiles that it has written. */
#include "kernels/cpu/sampler/view.h"

#include <stdlib.h>

bool view_init(struct view *view, const struct tile_ops *ops, int32_t n_vocab)
{
    view->ops = ops;
    view->n_vocab = n_vocab;
    view->n_tiles = (int32_t)divide_up(n_vocab, TILE_TOKENS);
    view->tile = calloc(view->n_tiles, sizeof *view->tile);
    view->peak = calloc(view->n_tiles, sizeof *view->peak);
    view->mass = calloc(view->n_tiles, sizeof *view->mass);
    view->copies = aligned_alloc(64, sizeof(float[TILE_TOKENS]) * view->n_tiles);
    return view->tile && view->peak && view->mass && view->copies;
}

void view_free(struct view *view)
{
    free(view->tile);
    free(view->peak);
    free(view->mass);
    free(view->copies);
}

float *view_replace_tile(struct view *view, int32_t tile)
{
    float *copy = view->copies + (size_t)tile * TILE_TOKENS;
    view->tile[tile] = copy;
    return copy;
}

float *view_write_tile(struct view *view, int32_t tile)
{
    const float *contents = view->tile[tile];
    float *copy = view_replace_tile(view, tile);
    if (copy != contents)
        memcpy(copy, contents, sizeof(float[TILE_TOKENS]));
    return copy;
}

static void find_largest(struct view *view)
{
    uint32_t largest = 0;
    for (int32_t tile = 0; tile < view->n_tiles; tile++)
        largest = MAX(largest, view->peak[tile]);
    view->largest_key = largest;
    view->weighed = false;
}

enum sample_status view_open(struct view *view, const float *logits)
{
    int32_t n_whole = view->n_vocab / TILE_TOKENS, n_left = view->n_vocab % TILE_TOKENS;
    for (int32_t tile = 0; tile < n_whole; tile++, logits += TILE_TOKENS)
        view->tile[tile] = logits;
    if (n_left > 0) {
        float *last = view_replace_tile(view, n_whole);
        memcpy(last, logits, n_left * sizeof *last);
        for (int32_t i = n_left; i < TILE_TOKENS; i++)
            last[i] = -INFINITY;
    }
    for (int32_t tile = 0; tile < view->n_tiles; tile++)
        view->peak[tile] = view->ops->peak(view->tile[tile]);
    find_largest(view);
    if (view->largest_key >= SAMPLE_KEY_INFINITY)
        return SAMPLE_NOT_A_NUMBER;
    return view->largest_key > 0 ? SAMPLE_OK : SAMPLE_NOTHING_LEFT;
}

void view_begin_edits(struct view *view, const struct view *source)
{
    memcpy(view->tile, source->tile, view->n_tiles * sizeof *view->tile);
}

float *view_write_all(struct view *view)
{
    for (int32_t tile = 0; tile < view->n_tiles; tile++)
        view_write_tile(view, tile);
    return view->copies;
}

bool view_check_hooked(struct view *view)
{
    for (int32_t tile = 0; tile < view->n_tiles; tile++) {
        float *logits = view_write_tile(view, tile);
        uint32_t peak = view->ops->peak(logits);
        if (peak > SAMPLE_KEY_INFINITY)
            return false;
        for (int32_t i = 0; peak == SAMPLE_KEY_INFINITY && i < TILE_TOKENS; i++)
            logits[i] = MIN(logits[i], FLT_MAX);
    }
    return true;
}

static void mask_tile(struct view *view, int32_t tile, const uint32_t *words)
{
    uint32_t all = UINT32_MAX;
    for (int32_t i = 0; i < TILE_MASK_WORDS; i++)
        all &= words[i];
    if (all != UINT32_MAX)
        view->ops->mask(view_write_tile(view, tile), words);
}

void view_mask(struct view *view, const uint32_t *mask)
{
    int32_t last = view->n_tiles - 1;
    for (int32_t tile = 0; tile < last; tile++, mask += TILE_MASK_WORDS)
        mask_tile(view, tile, mask);
    uint32_t padded[TILE_MASK_WORDS] = {0};
    memcpy(padded, mask, (mask_words(view->n_vocab) - last * TILE_MASK_WORDS) * sizeof *mask);
    mask_tile(view, last, padded);
}

void view_finish_edits(struct view *view, const struct view *source)
{
    for (int32_t tile = 0; tile < view->n_tiles; tile++) {
        bool borrowed = view->tile[tile] == source->tile[tile];
        view->peak[tile] = borrowed ? source->peak[tile] : view->ops->peak(view->tile[tile]);
    }
    find_largest(view);
}

static bool weighed_with(const struct view *view, struct sample_curve curve)
{
    return view->weighed && view->curve.minus_half_largest == curve.minus_half_largest &&
           view->curve.scale == curve.scale;
}

uint64_t view_weigh(struct view *view, float temperature, const struct view *source)
{
    struct sample_curve curve = sample_curve_for(view_largest(view), temperature);
    if (weighed_with(view, curve))
        return view->total;
    bool alike = source && weighed_with(source, curve);
    uint32_t lightest = sample_lowest_key(1, view->largest_key, curve);
    view->total = 0;
    for (int32_t tile = 0; tile < view->n_tiles; tile++) {
        if (alike && view->tile[tile] == source->tile[tile])
            view->mass[tile] = source->mass[tile];
        else
            view->mass[tile] = view->peak[tile] < lightest ? 0 : view->ops->mass(view->tile[tile], curve);
        view->total += view->mass[tile];
    }
    view->weighed = true;
    view->curve = curve;
    return view->total;
}

uint64_t view_best(const struct view *view)
{
    int32_t tile = 0;
    while (view->peak[tile] != view->largest_key)
        tile++;
    int32_t token = tile * TILE_TOKENS;
    while (view_logit(view, token) != view_largest(view))
        token++;
    return sample_standing(view->largest_key, token);
}

int32_t view_rank(const struct view *view, int32_t token)
{
    uint32_t key = sample_key(view_logit(view, token));
    int32_t home = token / TILE_TOKENS, rank = 1;
    for (int32_t tile = 0; tile < view->n_tiles; tile++) {
        uint32_t to_win = tile < home ? key : key + 1; /* a lower id wins a tie */
        if (view->peak[tile] >= to_win)
            rank += view->ops->count(view->tile[tile], sample_key_logit(to_win));
    }
    for (int32_t earlier = home * TILE_TOKENS; earlier < token; earlier++)
        rank += sample_key(view_logit(view, earlier)) == key;
    return rank;
}
