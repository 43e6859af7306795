/* A word starts as one symbol for each character, in a linked list. The neighbours whose merge has the lowest rank
 * are joined, leftmost first, until no pair has a merge:
 *
 *     l o w e r  ->  lo w e r  ->  lo w er  ->  low er
 *
 * A heap holds the candidate merges. An entry is not removed when a neighbour changes; it is checked when it comes
 * out, and skipped if its place no longer makes that token.
 *
 * A long word is merged a window at a time, which takes linear time and stays in the cache. That is exact because a
 * row of tokens is what merging gives for their text just if each two neighbours are what it gives for theirs: the
 * first merge across a boundary would also happen with those two alone. So windows overlap by one token, taken from
 * well before the edge, and if the second window does not begin with that token the word is done again in wider ones.
 *
 *     window 1   t1 t2 t3 t4 .. ..|
 *     window 2           |t4 t5 t6 t7 .. ..|
 *
 * The tables are read-only once loaded, and each caller brings its own scratch. */
#include "text/bpe.h"

#include <stdio.h>
#include <stdlib.h>

#include "text/component.h"
#include "text/digest.h"
#include "text/utf8.h"

enum { N_QUICK_CHARACTERS = 0x180 }; /* covers the ByteLevel alphabet */
enum { WINDOW_TOKENS = 32 };         /* the first window has room for this many of the longest token */

struct merge {
    int32_t left, right, merged;
};

struct bpe {
    struct token_table vocabulary;
    struct buffer merges; /* struct merge, by rank */
    int32_t *slots;       /* [n_slots]; an open-addressed table of rank + 1 */
    size_t n_slots;
    /* Whether any merge joins a token whose spelling ends in the first byte to one that begins with the second. Where
     * none does, a word can be cut, which keeps the queue short when a whole text is one word. */
    bool can_join[256][256];
    int64_t longest; /* the most characters in a token, and so the most symbols; at least 1 */
    int32_t character_ids[N_QUICK_CHARACTERS];
    int32_t fallback_ids[256]; /* of <0x00> to <0xFF>; -1 without byte_fallback */
    int32_t unknown_id;        /* -1 drops unknown characters */
    bool lacks_unknown;        /* unk_token names no token, which matters only once it is needed */
    bool fuse_unknown, ignore_merges;
};

static const struct merge *merge_at(const struct bpe *bpe, int32_t rank)
{
    return (const struct merge *)bpe->merges.data + rank;
}

static int32_t *find_slot(const struct bpe *bpe, int32_t left, int32_t right)
{
    uint64_t pair = (uint64_t)left << 32 | (uint32_t)right;
    for (size_t probe = pair * 0x9e3779b97f4a7c15u >> 36;; probe++) {
        int32_t *slot = &bpe->slots[probe & (bpe->n_slots - 1)];
        if (*slot == 0 || (merge_at(bpe, *slot - 1)->left == left && merge_at(bpe, *slot - 1)->right == right))
            return slot;
    }
}

static bool add_token(void *bpe, struct str spelling, int64_t id, struct error *error)
{
    return token_table_add(&((struct bpe *)bpe)->vocabulary, spelling, id, error);
}

static bool add_merge(void *context, struct str joined, size_t left_length, struct error *error)
{
    struct bpe *bpe = context;
    struct str spellings[] = {str_slice(joined, 0, left_length), str_slice(joined, left_length, joined.length), joined};
    int32_t ids[COUNT_OF(spellings)];
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        ids[i] = token_table_find(&bpe->vocabulary, spellings[i]);
        if (ids[i] < 0)
            return fail_as(error, ERROR_INVALID, "\"%.*s\" is not in the vocabulary", QUOTED(spellings[i]));
    }
    bpe->can_join[(uint8_t)joined.data[left_length - 1]][(uint8_t)joined.data[left_length]] = true;
    buffer_append(&bpe->merges, &(struct merge){.left = ids[0], .right = ids[1], .merged = ids[2]},
                  sizeof(struct merge));
    return true;
}

static bool index_merges(struct bpe *bpe, struct error *error)
{
    size_t count = bpe->merges.length / sizeof(struct merge);
    for (bpe->n_slots = 1; bpe->n_slots <= count * 2;)
        bpe->n_slots *= 2;
    bpe->slots = calloc(bpe->n_slots, sizeof *bpe->slots);
    if (!bpe->slots || bpe->merges.failed || count >= INT32_MAX)
        return fail_no_memory(error);
    /* A pair that is listed twice takes its later rank. */
    for (int32_t rank = 0; rank < (int32_t)count; rank++)
        *find_slot(bpe, merge_at(bpe, rank)->left, merge_at(bpe, rank)->right) = rank + 1;
    return true;
}

static bool check_options(const json_t *model, struct error *error)
{
    if (!json_is_object(model))
        return fail_as(error, ERROR_INVALID, "it is missing");
    if (json_member(model, "type") && !component_says(model, "type", "BPE"))
        return component_refuse(model, "type", error);
    if (json_number_value(json_member(model, "dropout")) != 0)
        return component_refuse(model, "dropout", error);
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (!component_says(model, affixes[i], ""))
            return component_refuse(model, affixes[i], error);
    return true;
}

static void read_options(struct bpe *bpe, const json_t *model)
{
    const json_t *unknown = json_member(model, "unk_token");
    bpe->unknown_id = token_table_find(&bpe->vocabulary, json_to_str(unknown));
    bpe->lacks_unknown = unknown && bpe->unknown_id < 0;
    bpe->fuse_unknown = component_flag(model, "fuse_unk", false);
    bpe->ignore_merges = component_flag(model, "ignore_merges", false);

    bool falls_back = component_flag(model, "byte_fallback", false);
    for (int byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->fallback_ids[byte] = falls_back ? token_table_find(&bpe->vocabulary, str_from(spelling)) : -1;
    }
    bpe->longest = 1;
    memset(bpe->character_ids, -1, sizeof bpe->character_ids);
    for (int32_t id = 0; id < bpe->vocabulary.size; id++) {
        struct str spelling = token_table_spelling(&bpe->vocabulary, id);
        if (spelling.length == 0)
            continue;
        if ((int64_t)spelling.length > bpe->longest)
            bpe->longest = MAX(bpe->longest, (int64_t)utf8_count(spelling));
        struct utf8_char first = utf8_read(spelling, 0);
        if ((size_t)first.length == spelling.length && first.code_point < N_QUICK_CHARACTERS)
            bpe->character_ids[first.code_point] = id;
    }
}

struct bpe *bpe_load(const struct tokenizer_file *file, struct error *error)
{
    const json_t *model = json_member(file->root, "model");
    struct bpe *bpe = calloc(1, sizeof *bpe);
    if ((bpe || fail_no_memory(error)) && check_options(model, error) &&
        tokenizer_file_each_token(file, add_token, bpe, error) &&
        tokenizer_file_each_merge(file, add_merge, bpe, error) && index_merges(bpe, error)) {
        read_options(bpe, model);
        return bpe;
    }
    bpe_free(bpe);
    return NULL;
}

void bpe_free(struct bpe *bpe)
{
    if (!bpe)
        return;
    token_table_free(&bpe->vocabulary);
    buffer_free(&bpe->merges);
    free(bpe->slots);
    free(bpe);
}

const struct token_table *bpe_vocabulary(const struct bpe *bpe)
{
    return &bpe->vocabulary;
}

void bpe_digest(const struct bpe *bpe, uint64_t *digest)
{
    for (int32_t id = 0; id < bpe->vocabulary.size; id++)
        digest_text(digest, token_table_spelling(&bpe->vocabulary, id));
    digest_text(digest, buffer_str(&bpe->merges));
    digest_text(digest, (struct str){(const char *)bpe->fallback_ids, sizeof bpe->fallback_ids});
    digest_number(digest, bpe->unknown_id);
    digest_number(digest, bpe->lacks_unknown | bpe->fuse_unknown << 1 | bpe->ignore_merges << 2);
}

bool bpe_keeps_everything(const struct bpe *bpe, bool is_byte_level, const bool *banned)
{
    for (int byte = 0; byte < 256; byte++) {
        int32_t id = is_byte_level ? bpe->character_ids[byte_level_code_point(byte)] : bpe->fallback_ids[byte];
        if (id < 0 || (is_byte_level && banned[id]))
            return false;
    }
    return true;
}

void bpe_scratch_free(struct bpe_scratch *scratch)
{
    buffer_free(&scratch->waiting);
    buffer_free(&scratch->symbols);
    buffer_free(&scratch->queue);
}

/* A linked list within an array. A symbol that has merged into the one before it has the id -1. */
struct symbol {
    int32_t id, previous, next;
};

struct merger {
    const struct bpe *bpe;
    const bool *banned;
    struct bpe_scratch *scratch;
    struct buffer *ids;
    uint8_t last_byte;      /* of the spelling of the last symbol that waits */
    struct symbol *symbols; /* of the window */
    int32_t n_symbols;
    uint64_t *queue; /* a binary heap of rank << 32 | position, so the leftmost of the best merges is first */
    size_t n_queued;
};

static int64_t count_ids(const struct buffer *ids)
{
    return (int64_t)(ids->length / sizeof(int32_t));
}

static bool is_usable(const struct merger *merger, int32_t id)
{
    return id >= 0 && !(merger->banned && merger->banned[id]);
}

/* The rank of the merge of a symbol with the next, or -1. */
static int32_t rank_at(const struct merger *merger, int32_t position)
{
    if (position < 0 || merger->symbols[position].id < 0 || merger->symbols[position].next == merger->n_symbols)
        return -1;
    return *find_slot(merger->bpe, merger->symbols[position].id, merger->symbols[merger->symbols[position].next].id) -
           1;
}

static void queue_merge(struct merger *merger, int32_t position)
{
    int32_t rank = rank_at(merger, position);
    if (rank < 0 || !is_usable(merger, merge_at(merger->bpe, rank)->merged))
        return;
    uint64_t entry = (uint64_t)rank << 32 | (uint32_t)position;
    size_t hole = merger->n_queued++;
    for (; hole > 0 && merger->queue[(hole - 1) / 2] > entry; hole = (hole - 1) / 2)
        merger->queue[hole] = merger->queue[(hole - 1) / 2];
    merger->queue[hole] = entry;
}

static uint64_t queue_pop(struct merger *merger)
{
    uint64_t first = merger->queue[0], moved = merger->queue[--merger->n_queued];
    size_t hole = 0;
    for (size_t child = 1; child < merger->n_queued; child = 2 * hole + 1) {
        child += child + 1 < merger->n_queued && merger->queue[child + 1] < merger->queue[child];
        if (merger->queue[child] >= moved)
            break;
        merger->queue[hole] = merger->queue[child];
        hole = child;
    }
    merger->queue[hole] = moved;
    return first;
}

static void merge_window(struct merger *merger, const int32_t *ids, int32_t count)
{
    struct symbol *symbols = merger->symbols;
    merger->n_symbols = count;
    for (int32_t position = 0; position < count; position++)
        symbols[position] = (struct symbol){.id = ids[position], .previous = position - 1, .next = position + 1};
    for (int32_t position = 0; position < count; position++)
        queue_merge(merger, position);

    while (merger->n_queued > 0) {
        uint64_t entry = queue_pop(merger);
        int32_t position = (int32_t)(entry & INT32_MAX), merged = merge_at(merger->bpe, entry >> 32)->merged;
        int32_t rank_now = rank_at(merger, position);
        if (rank_now < 0 || merge_at(merger->bpe, rank_now)->merged != merged)
            continue;
        struct symbol *left = &symbols[position], *right = &symbols[left->next];
        left->id = merged;
        left->next = right->next;
        right->id = -1;
        if (left->next < merger->n_symbols)
            symbols[left->next].previous = position;
        queue_merge(merger, left->previous);
        queue_merge(merger, position);
    }
}

/* False if windows of this width, for which there is room, are too narrow. */
static bool emit_by_windows(struct merger *merger, int32_t width)
{
    const int32_t *window = (const int32_t *)merger->scratch->waiting.data, *previous = NULL;
    const int32_t *end = window + count_ids(&merger->scratch->waiting);
    const struct symbol *symbols = merger->symbols;
    for (int32_t n_shared = 0; window < end;) {
        int32_t count = (int32_t)MIN(end - window, width);
        /* In a run of one character, each window is the one before it over again. */
        if (!previous || count < width || memcmp(window, previous, sizeof *window * count) != 0)
            merge_window(merger, window, count);
        int32_t n_trusted = window + count == end ? count : count - count / 8, position = 0;
        if (symbols[0].next > n_trusted || (previous && symbols[0].next != n_shared))
            return false;
        for (; position < count && symbols[position].next <= n_trusted; position = symbols[position].next)
            buffer_append(merger->ids, &symbols[position].id, sizeof(int32_t));
        n_shared = position < count ? symbols[position].next - position : 0;
        previous = window;
        window += position;
    }
    return true;
}

static void emit_waiting(struct merger *merger)
{
    struct bpe_scratch *scratch = merger->scratch;
    int64_t n_waiting = count_ids(&scratch->waiting);
    size_t n_kept = merger->ids->length;
    for (int64_t width = WINDOW_TOKENS * merger->bpe->longest; n_waiting > 0; width *= 4) {
        width = MIN(width, n_waiting);
        /* Each merge takes one entry and adds at most two, so the queue stays under twice the symbols. */
        if (!buffer_reserve(&scratch->symbols, sizeof *merger->symbols * width) ||
            !buffer_reserve(&scratch->queue, 2 * sizeof *merger->queue * width))
            break;
        merger->symbols = (struct symbol *)scratch->symbols.data;
        merger->queue = (uint64_t *)scratch->queue.data;
        if (emit_by_windows(merger, (int32_t)width))
            break;
        buffer_truncate(merger->ids, n_kept);
    }
    buffer_truncate(&scratch->waiting, 0);
}

static void add_symbol(struct merger *merger, int32_t id)
{
    struct str spelling = token_table_spelling(&merger->bpe->vocabulary, id);
    if (!merger->bpe->can_join[merger->last_byte][(uint8_t)spelling.data[0]])
        emit_waiting(merger);
    merger->last_byte = spelling.data[spelling.length - 1];
    buffer_append(&merger->scratch->waiting, &id, sizeof id);
}

static bool add_fallback_bytes(struct merger *merger, struct str character)
{
    for (size_t i = 0; i < character.length; i++)
        if (merger->bpe->fallback_ids[(uint8_t)character.data[i]] < 0)
            return false;
    for (size_t i = 0; i < character.length; i++)
        add_symbol(merger, merger->bpe->fallback_ids[(uint8_t)character.data[i]]);
    return true;
}

bool bpe_encode(const struct bpe *bpe, struct str word, const bool *banned, int32_t max_ids,
                struct bpe_scratch *scratch, struct buffer *ids, struct error *error)
{
    if (word.length >= INT32_MAX)
        return fail_as(error, ERROR_INVALID, "the text is too long to tokenize");
    struct merger merger = {.bpe = bpe, .banned = banned, .scratch = scratch, .ids = ids};
    int32_t whole = bpe->ignore_merges ? token_table_find(&bpe->vocabulary, word) : -1;
    if (is_usable(&merger, whole)) {
        buffer_append(ids, &whole, sizeof whole);
        return !ids->failed || fail_no_memory(error);
    }

    /* As in the tokenizers library, an unknown token waits for the next known character, even past fallback bytes. */
    bool unknown_waits = false;
    for (size_t at = 0; at < word.length;) {
        if (count_ids(&scratch->waiting) > (max_ids - count_ids(ids)) * bpe->longest)
            return bpe_fail_too_many(max_ids, error);
        struct utf8_char next = utf8_read(word, at);
        struct str character = {word.data + at, next.length};
        at += next.length;
        int32_t id = next.code_point < N_QUICK_CHARACTERS ? bpe->character_ids[next.code_point]
                                                          : token_table_find(&bpe->vocabulary, character);
        bool is_known = is_usable(&merger, id);
        if (!is_known && add_fallback_bytes(&merger, character))
            continue;
        is_known |= id >= 0 && bpe->unknown_id < 0; /* a banned character, such as a pad_token "!", is not dropped */
        if (!is_known && bpe->lacks_unknown)
            return fail_as(error, ERROR_INVALID, "the vocabulary has no token for U+%04X, and lacks its own unk_token",
                           (unsigned)next.code_point);
        if (unknown_waits && (is_known || !bpe->fuse_unknown))
            add_symbol(&merger, bpe->unknown_id);
        unknown_waits = !is_known && bpe->unknown_id >= 0;
        if (is_known)
            add_symbol(&merger, id);
    }
    if (unknown_waits)
        add_symbol(&merger, bpe->unknown_id);
    emit_waiting(&merger);
    bool failed = ids->failed || scratch->waiting.failed || scratch->symbols.failed || scratch->queue.failed;
    return !failed || fail_no_memory(error);
}
