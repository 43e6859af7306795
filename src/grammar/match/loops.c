#include "grammar/match/loops.h"

enum { MIN_LOOP_LETTERS = 16 };

static bool all_lead_to(const struct automaton *automaton, int32_t state, struct char_range range, int32_t target)
{
    const struct edge *edge = automaton_edge(automaton, state, range.low);
    return edge && edge->target == target && edge->high >= range.high;
}

static bool takes_all_beyond_ascii(const struct automaton *automaton, int32_t state, int32_t target)
{
    return all_lead_to(automaton, state, (struct char_range){0x80, FIRST_SURROGATE - 1}, target) &&
           all_lead_to(automaton, state, (struct char_range){LAST_SURROGATE + 1, LAST_CODE_POINT}, target);
}

bool loop_find(const struct language *language, int32_t from, struct loop *loop, int64_t *work)
{
    const struct automaton *automaton = &language->automaton;
    int32_t targets[N_LETTERS] = {0}, most = 0;
    struct alphabet looping = {0};
    for (int32_t c = ' '; c < N_LETTERS; c++) {
        const struct edge *edge = automaton_edge(automaton, from, c);
        if (edge && all_lead_to(automaton, edge->target, (struct char_range){c, c}, edge->target) &&
            language_can_finish(language, (struct place){.state = edge->target})) {
            alphabet_add(&looping, c);
            targets[c] = edge->target;
        }
    }
    *work += N_LETTERS;
    for (int32_t first = ' '; first < N_LETTERS; first++) {
        struct loop trial = {.state = targets[first]};
        int32_t count = 0;
        for (int32_t c = first; alphabet_has(looping, first) && c < N_LETTERS; c++) {
            if (alphabet_has(looping, c) && targets[c] == trial.state) {
                alphabet_add(&trial.letters, c);
                count++;
            }
        }
        if (count > most) {
            most = count;
            *loop = trial;
        }
    }
    if (most < MIN_LOOP_LETTERS)
        return false;
    if (takes_all_beyond_ascii(automaton, from, loop->state) &&
        takes_all_beyond_ascii(automaton, loop->state, loop->state))
        alphabet_add(&loop->letters, LETTER_BEYOND_ASCII);
    return true;
}

void loop_tokens(const struct token_index *index, const struct loop *loop, uint32_t *mask, int64_t *work)
{
    size_t n_words = (size_t)index->n_words;
    memcpy(mask, index->by_length + (size_t)index->longest_plain * n_words, n_words * sizeof *mask);
    for (int32_t letter = 0; letter < N_LETTERS; letter++) {
        bool is_control = letter != LETTER_BEYOND_ASCII && letter < ' '; /* which `by_length` has left out */
        if (is_control || alphabet_has(loop->letters, letter))
            continue;
        const uint32_t *holders = index->by_letter + (size_t)letter * n_words;
        for (size_t word = 0; word < n_words; word++)
            mask[word] &= ~holders[word];
        *work += index->n_words / 16;
    }
}
