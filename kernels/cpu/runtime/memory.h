/* Large allocations, straight from the system. They are zeroed, ask for huge pages, and cost nothing until touched. */
#pragma once

#include "base/util.h"

struct mapping {
    char *data; /* NULL if there is none */
    size_t size;
};

bool mapping_create(struct mapping *mapping, size_t size);
void mapping_free(struct mapping *mapping);

/* Weights share slabs, since most are too small to fill huge pages of their own. A zeroed heap is empty, and it is
 * empty again once everything has been given back. */
struct slab_heap {
    struct slab *newest;
};

/* Aligned to a cache line, or NULL. `*slab` is what `slab_give_back` will want. */
char *slab_take(struct slab_heap *heap, size_t size, struct slab **slab);
void slab_give_back(struct slab_heap *heap, struct slab *slab, char *data, size_t size);
