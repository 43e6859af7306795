/* What tokenizer_load.c makes and tokenizer.c uses. */
#pragma once

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/normalize.h"
#include "text/pretokenize.h"
#include "text/tokenizer_info.h"

struct tokenizer {
    struct arena arena;
    /* The stages of encoding, in order. */
    struct added_set raw_tokens;
    struct normalizer normalizer;
    struct added_set normalized_tokens;
    struct pretokenizer pretokenizer;
    struct bpe *bpe;
    struct buffer prefix_ids, suffix_ids; /* int32_t; what the post-processor puts around a text */

    struct decoder decoder;
    struct token_table added;        /* every added token, whether or not the BPE vocabulary has it too */
    struct token_table normal_forms; /* of the added tokens that are matched after normalizing */
    int32_t size;
    bool *is_special;            /* [size] */
    struct buffer bytes;         /* what every token decodes to, end to end */
    uint32_t *byte_starts;       /* [size + 1] */
    double most_bytes_per_token; /* of the text that it was made from; infinite if text can go missing */
    struct tokenizer_info info;
    uint64_t digest;
};

/* What the decoder is given for a token, or nothing for an id that the tokenizer lacks. An added token keeps what the
 * normalizer gave it, such as a leading space, unless it is special. */
static inline struct str tokenizer_spelling(const struct tokenizer *tokenizer, int32_t id)
{
    struct str spelling = token_table_spelling(&tokenizer->normal_forms, id);
    if (spelling.length == 0 || tokenizer->is_special[id])
        spelling = token_table_spelling(&tokenizer->added, id);
    return spelling.length > 0 ? spelling : token_table_spelling(bpe_vocabulary(tokenizer->bpe), id);
}
