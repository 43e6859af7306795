/* The best tokens of a view, found without sorting it: a cheap bound gathers a superset, and a radix select trims that
 * exactly. Bounds decide only how long this takes. A list never holds a token at minus infinity. */
#pragma once

#include "kernels/cpu/sampler/view.h"

enum { SHORTLIST_BIN_BITS = 10 };

/* The arrays have room for the whole vocabulary, and are touched only as far as a row needs. */
struct shortlist {
    int32_t count;
    uint64_t *standing; /* [count], in id order until sorted */
    uint64_t *weight;   /* [count], once weighed */
    uint64_t total;     /* of `weight` */

    int32_t *undecided; /* scratch: indices into the list */
    uint64_t bin[1 << SHORTLIST_BIN_BITS];
};

/* On a zeroed list. Free it even if this fails. */
bool shortlist_init(struct shortlist *list, int32_t n_vocab);
void shortlist_free(struct shortlist *list);

/* These replace the list. The first two leave it unweighed. */
void shortlist_best(struct shortlist *list, const struct view *view, int32_t k);
void shortlist_at_least(struct shortlist *list, const struct view *view, uint32_t lowest_key);
/* From a weighed view: the shortest prefix of the ranking that weighs `mass`, less the tokens under `lowest_key`. */
void shortlist_nucleus(struct shortlist *list, const struct view *view, uint64_t mass, uint32_t lowest_key);
/* From a weighed view: the tokens of one tile. */
void shortlist_tile(struct shortlist *list, const struct view *view, int32_t tile);

void shortlist_weigh(struct shortlist *list, const struct view *view, struct sample_curve curve);
/* These trim a weighed list: to the shortest prefix of the ranking that weighs `mass`, or to the tokens from a key up.
 */
void shortlist_keep_mass(struct shortlist *list, uint64_t mass);
void shortlist_keep_from(struct shortlist *list, uint32_t lowest_key);

/* The standing of the first token whose running weight exceeds `ticket`, which is below the total. */
uint64_t shortlist_draw(const struct shortlist *list, uint64_t ticket);
/* Best first. The weights mean nothing afterwards. */
void shortlist_sort(struct shortlist *list);
