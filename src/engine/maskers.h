/* The threads that make constraints' masks, so that a slow one holds up no step. */
#pragma once

#include "engine/choice.h"

struct maskers;

/* `on_made` is woken after each mask, with no lock held. */
struct maskers *maskers_start(struct waiter on_made, struct error *error);
/* Ends the threads, each after the mask that it is making, and moves every choice to `back`, with a mask or without. */
void maskers_stop(struct maskers *maskers, struct choice_list *back);

/* Takes all of `unmasked`, and waits up to `seconds` for those masks. Then moves the choices that are ready, of this
 * call or an earlier one, to `back`. */
void maskers_exchange(struct maskers *maskers, struct choice_list *unmasked, double seconds, struct choice_list *back);
