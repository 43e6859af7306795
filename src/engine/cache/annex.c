#include "engine/cache/annex.h"

#include <stdlib.h>

static block_id *new_links(int32_t count)
{
    block_id *links = malloc((size_t)count * sizeof *links);
    for (int32_t i = 0; links && i < count; i++)
        links[i] = BLOCK_NONE;
    return links;
}

bool annex_init(struct annex *annex, int32_t n_items, int32_t n_chain_blocks)
{
    *annex = (struct annex){0};
    return n_items == 0 || (block_pool_init(&annex->pool, n_items) && (annex->block = new_links(n_items)) &&
                            (annex->item = new_links(n_chain_blocks)));
}

void annex_destroy(struct annex *annex)
{
    block_pool_destroy(&annex->pool);
    free(annex->block);
    free(annex->item);
}

static void detach(struct annex *annex, block_id item)
{
    annex->item[annex->block[item]] = BLOCK_NONE;
    annex->block[item] = BLOCK_NONE;
    annex->n_attached--;
}

block_id annex_take(struct annex *annex)
{
    block_id item = block_pool_take(&annex->pool);
    if (item != BLOCK_NONE && annex->block[item] != BLOCK_NONE) {
        detach(annex, item);
        annex->n_evictions++;
    }
    return item;
}

block_id annex_share(struct annex *annex, block_id item, block_id block)
{
    block_id twin = annex->item[block];
    if (twin != BLOCK_NONE) {
        block_pool_retain(&annex->pool, twin);
        block_pool_release(&annex->pool, item, KEEP_NOT);
        return twin;
    }
    annex->item[block] = item;
    annex->block[item] = block;
    annex->n_attached++;
    return item;
}

void annex_release(struct annex *annex, block_id item, enum keep keep)
{
    block_pool_release(&annex->pool, item, annex->block[item] == BLOCK_NONE ? KEEP_NOT : keep);
}

void annex_reconsider(struct annex *annex, block_id block, enum keep keep)
{
    block_id item = annex_is_used(annex) ? annex->item[block] : BLOCK_NONE;
    if (item == BLOCK_NONE || block_pool_references(&annex->pool, item) > 0)
        return;
    block_pool_retain(&annex->pool, item);
    if (keep == KEEP_NOT)
        detach(annex, item);
    block_pool_release(&annex->pool, item, keep);
}
