/* Whole chunks, to and from the packed form. */
#include "kernels/cpu/lossless_pairs.h"

void VARIANT(squeeze)(const uint16_t *plain, const struct matrix *matrix, int32_t panel, int32_t chunk,
                      struct buffer *notes)
{
    uint16_t largest = TOP_CODE << 8, least = UINT16_MAX;
    for (int i = 0; i < CHUNK_WEIGHTS; i++) {
        uint16_t magnitude = plain[i] & 0x7f00; /* in 16 bits, or GCC does not vectorise the loop */
        largest = magnitude > largest ? magnitude : largest;
        least = magnitude < least ? magnitude : least;
    }
    int16_t base = (int16_t)(largest - (TOP_CODE << 8)), of_code_zero = (int16_t)(least ? base : 0);
    notes->data[chunk] = (char)(base >> 8 | (least ? 0 : HAS_ZEROS));

    uint16_t coded[CHUNK_WEIGHTS];
    uint8_t is_exception[CHUNK_WEIGHTS];
    for (int i = 0; i < CHUNK_WEIGHTS; i++) {
        int16_t magnitude = (int16_t)(plain[i] & 0x7f00), above = (int16_t)(magnitude - base);
        coded[i] = (uint16_t)((plain[i] >> 4 & 0x800) | MAX(above, 0) | (plain[i] & 0xff));
        is_exception[i] = (above <= 0) & (magnitude != of_code_zero);
    }
    for (int pair = 0; pair < CHUNK_PAIRS; pair++)
        squeeze_pair(coded + pair * PAIR_WEIGHTS,
                     (uint8_t *)matrix_unit(matrix, panel, chunk) + pair * matrix->pair_stride);
    for (const uint8_t *at = is_exception; (at = memchr(at, 1, is_exception + CHUNK_WEIGHTS - at)); at++) {
        uint32_t exception =
            (uint32_t)(chunk * CHUNK_WEIGHTS + (at - is_exception)) << 8 | plain[at - is_exception] >> 8;
        buffer_append(notes, &exception, sizeof exception);
    }
}

void VARIANT(unpack)(struct unpacker *unpacker, int32_t n_chunks, char *plain)
{
    struct unpacker at = *unpacker;
    char *to = plain;
    for (int32_t chunk = 0; chunk < n_chunks; chunk++) {
        code_table table = table_for(at.bases[at.chunk + chunk]);
        const uint8_t *packed = at.packed + chunk * at.chunk_stride;
        for (int pair = 0; pair < CHUNK_PAIRS; pair++, packed += at.pair_stride, to += PLAIN_PAIR_BYTES) {
            ivec first = unpack_unit(packed, table, 0), second = unpack_unit(packed, table, 1);
            ivec_store(to, first);
            ivec_store(to + CACHE_LINE, second);
        }
    }
    unpacker->exception =
        put_exceptions(unpacker->exception, unpacker->chunk * CHUNK_WEIGHTS, n_chunks * CHUNK_WEIGHTS, plain);
    unpacker->packed += n_chunks * at.chunk_stride;
    unpacker->chunk += n_chunks;
}
