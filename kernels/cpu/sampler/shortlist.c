/* Top-k and top-p are one problem: find the standing at which weights, summed best first, reach a goal. For top-k
 * every weight is 1. A list is made in three steps:
 *
 * - Guess a key that the wanted tokens probably reach, from the tiles' peaks or from a survey of every 61st token.
 * - Gather the tokens that reach it, skipping tiles whose peaks do not. If they fall short, lower the key and
 *   repeat.
 * - Find the exact boundary by radix select, and drop what lies under it.
 *
 * Each step keeps id order, which is the order of the draw. */
#include "kernels/cpu/sampler/shortlist.h"

#include <stdlib.h>

enum {
    LOWEST_FINITE_KEY = 1,
    SURVEY_STRIDE = 61, /* prime, so that it falls in step with no pattern in the ids */
};

bool shortlist_init(struct shortlist *list, int32_t n_vocab)
{
    list->standing = malloc(n_vocab * sizeof *list->standing);
    list->weight = malloc(n_vocab * sizeof *list->weight);
    list->undecided = malloc(n_vocab * sizeof *list->undecided);
    return list->standing && list->weight && list->undecided;
}

void shortlist_free(struct shortlist *list)
{
    free(list->standing);
    free(list->weight);
    free(list->undecided);
}

static int32_t bit_length(uint64_t value)
{
    return 64 - __builtin_clzll(value | 1);
}

/* The standing at which the weights, summed best first, reach `mass`, which is 1 to their total. Each round bins the
 * range of standings still in question, and keeps the bin where the sum gets there. */
static uint64_t find_boundary(struct shortlist *list, uint64_t mass)
{
    const uint64_t *standing = list->standing, *weight = list->weight;
    int32_t *undecided = list->undecided, count = list->count;
    for (int32_t i = 0; i < count; i++)
        undecided[i] = i;
    while (count > 1) {
        uint64_t low = UINT64_MAX, high = 0;
        for (int32_t i = 0; i < count; i++) {
            low = MIN(low, standing[undecided[i]]);
            high = MAX(high, standing[undecided[i]]);
        }
        int32_t bin_bits = MIN(bit_length(count), SHORTLIST_BIN_BITS);
        int32_t shift = MAX(bit_length(high - low) - bin_bits, 0);
        memset(list->bin, 0, sizeof list->bin[0] << bin_bits);
        for (int32_t i = 0; i < count; i++)
            list->bin[(high - standing[undecided[i]]) >> shift] += weight[undecided[i]];

        uint64_t bin = 0;
        for (; list->bin[bin] < mass; bin++)
            mass -= list->bin[bin];
        int32_t n_left = 0;
        for (int32_t i = 0; i < count; i++) {
            int32_t index = undecided[i];
            undecided[n_left] = index;
            n_left += (high - standing[index]) >> shift == bin;
        }
        count = n_left;
    }
    return standing[undecided[0]];
}

static void keep_down_to(struct shortlist *list, uint64_t boundary)
{
    uint64_t *standings = list->standing, *weights = list->weight, total = 0;
    int32_t count = list->count, n_kept = 0;
    for (int32_t i = 0; i < count; i++) {
        uint64_t standing = standings[i], weight = weights[i], kept = standing >= boundary;
        standings[n_kept] = standing;
        weights[n_kept] = weight;
        n_kept += (int32_t)kept;
        total += weight * kept;
    }
    list->count = n_kept;
    list->total = total;
}

void shortlist_keep_mass(struct shortlist *list, uint64_t mass)
{
    if (mass <= list->total)
        keep_down_to(list, find_boundary(list, mass));
}

void shortlist_keep_from(struct shortlist *list, uint32_t lowest_key)
{
    keep_down_to(list, (uint64_t)lowest_key << 32);
}

void shortlist_weigh(struct shortlist *list, const struct view *view, struct sample_curve curve)
{
    list->total = view->ops->weigh(list->standing, list->count, curve, list->weight);
}

/* With these weights, selecting by mass is selecting by count. */
static void weigh_equally(struct shortlist *list)
{
    for (int32_t i = 0, count = list->count; i < count; i++)
        list->weight[i] = 1;
    list->total = list->count;
}

void shortlist_at_least(struct shortlist *list, const struct view *view, uint32_t lowest_key)
{
    lowest_key = MAX(lowest_key, LOWEST_FINITE_KEY);
    float lowest = sample_key_logit(lowest_key);
    list->count = 0;
    for (int32_t tile = 0; tile < view->n_tiles; tile++)
        if (view->peak[tile] >= lowest_key)
            list->count +=
                view->ops->gather(view->tile[tile], lowest, tile * TILE_TOKENS, list->standing + list->count);
}

void shortlist_tile(struct shortlist *list, const struct view *view, int32_t tile)
{
    list->count = view->ops->gather(view->tile[tile], -FLT_MAX, tile * TILE_TOKENS, list->standing);
    shortlist_weigh(list, view, view->curve);
}

static void survey(struct shortlist *list, const struct view *view)
{
    list->count = 0;
    for (int32_t token = 0; token < view->n_vocab; token += SURVEY_STRIDE)
        list->standing[list->count++] = sample_standing(sample_key(view_logit(view, token)), token);
}

/* A key that the k best tokens probably reach. For a small k it is certain: the k-th best peak. Otherwise it comes from
 * a survey of the row, with three standard deviations to spare. Uses the list as scratch. */
static uint32_t guess_kth_key(struct shortlist *list, const struct view *view, int32_t k)
{
    if (k <= view->n_tiles / 2) {
        list->count = view->n_tiles;
        for (int32_t tile = 0; tile < view->n_tiles; tile++)
            list->standing[tile] = sample_standing(view->peak[tile], tile);
    } else {
        survey(list, view);
        float expected = (float)k / SURVEY_STRIDE;
        k = (int32_t)(expected + 3.0f * sqrtf(expected)) + 4;
    }
    if (k > list->count)
        return LOWEST_FINITE_KEY;
    weigh_equally(list);
    return (uint32_t)(find_boundary(list, k) >> 32);
}

void shortlist_best(struct shortlist *list, const struct view *view, int32_t k)
{
    if (k == 1) {
        list->standing[0] = view_best(view);
        list->count = 1;
        return;
    }
    uint32_t guess = guess_kth_key(list, view, k);
    shortlist_at_least(list, view, guess);
    if (list->count < k && guess > LOWEST_FINITE_KEY)
        shortlist_at_least(list, view, LOWEST_FINITE_KEY);
    weigh_equally(list);
    shortlist_keep_mass(list, k);
}

/* A weight such that the lighter tokens probably total less than `slack`. They are many and small, so a survey measures
 * them well; the cap keeps the guess away from the few heavy tokens that a survey misses. Uses the list as scratch. */
static uint64_t guess_lightest_weight(struct shortlist *list, const struct view *view, uint64_t slack)
{
    survey(list, view);
    shortlist_weigh(list, view, view->curve);

    uint64_t by_length[SAMPLE_WEIGHT_BITS + 2] = {0};
    for (int32_t i = 0; i < list->count; i++)
        by_length[bit_length(list->weight[i])] += list->weight[i];
    uint64_t budget = slack / SURVEY_STRIDE / 4 * 3, cap = slack / (8 * SURVEY_STRIDE), lighter = 0;
    int32_t length = 0;
    while (length < SAMPLE_WEIGHT_BITS && (2ull << length) <= cap && (lighter += by_length[length + 1]) <= budget)
        length++;
    return 1ull << length;
}

void shortlist_nucleus(struct shortlist *list, const struct view *view, uint64_t mass, uint32_t lowest_key)
{
    uint64_t lightest = guess_lightest_weight(list, view, view->total - mass);
    for (;; lightest = MAX(lightest / 4, 1)) { /* at 1, the list has all the mass there is */
        uint32_t key = sample_lowest_key(lightest, view->largest_key, view->curve);
        shortlist_at_least(list, view, MAX(key, lowest_key));
        shortlist_weigh(list, view, view->curve);
        if (list->total >= mass || key <= lowest_key)
            break;
    }
    shortlist_keep_mass(list, mass);
}

uint64_t shortlist_draw(const struct shortlist *list, uint64_t ticket)
{
    int32_t index = 0;
    for (; list->weight[index] <= ticket; index++)
        ticket -= list->weight[index];
    return list->standing[index];
}

static void sift_down(uint64_t *heap, int32_t count, int32_t parent)
{
    uint64_t sinking = heap[parent];
    for (int32_t child; (child = 2 * parent + 1) < count; parent = child) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (sinking < heap[child])
            break;
        heap[parent] = heap[child];
    }
    heap[parent] = sinking;
}

/* A heap sort, as qsort may allocate. */
void shortlist_sort(struct shortlist *list)
{
    uint64_t *heap = list->standing;
    for (int32_t parent = list->count / 2 - 1; parent >= 0; parent--)
        sift_down(heap, list->count, parent);
    for (int32_t last = list->count - 1; last > 0; last--) {
        uint64_t worst = heap[0];
        heap[0] = heap[last];
        heap[last] = worst;
        sift_down(heap, last, 0);
    }
}
