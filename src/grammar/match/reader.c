/* Automata are over code points and tokens are bytes, so a head may stop inside a character. `phase` says where, and
 * `bits` holds what has been read of it. Together they stand for a range of code points, and a byte is taken only if
 * some character in that range leads to a place from which the text can be finished. So no mask leads to a dead end.
 *
 *     UTF-8     0 -> TWO_BYTES, THREE_BYTES or FOUR_BYTES, counting down -> 0
 *     escape    0 -> BACKSLASH -> 0, or -> HEX + 4 ... -> 0
 *     pair      ... HEX + 1 -> PAIR + 2 -> PAIR + 1 -> LOW_HEX + 4 ... -> 0
 *
 * Where texts must differ, as the items of a set and the names that minProperties counts do, the head also remembers
 * them, in a list that it shares with the heads before it. A character is then allowed only if more endings follow it
 * than earlier texts have used up. */
#include "grammar/match/reader.h"

/* A phase is one of these plus the number of bytes or hex digits still to come. */
enum {
    PHASE_COUNT_MASK = 7,
    PHASE_SKIP = 8, /* any continuation will do, and the place has moved already */
    PHASE_TWO_BYTES = 16,
    PHASE_THREE_BYTES = 24,
    PHASE_FOUR_BYTES = 32,
    PHASE_BACKSLASH = 40,
    PHASE_HEX = 48,
    PHASE_PAIR = 56, /* the "\u" before a low surrogate */
    PHASE_LOW_HEX = 64,
};

enum { FIRST_ASTRAL = 0x10000, DELETE = 0x7f, END_OF_TEXT = -1, ANYTHING = -2 };

struct reading {
    struct reader *reader;
    const struct rule *rule;
    struct head *head;
    bool forgets;
};

struct remembered {
    int32_t earlier;
    struct ints text;
};

static struct remembered recall(const struct reader *reader, int32_t memory)
{
    struct ints cell = memory ? interned_ints(&reader->memories, memory - 1) : (struct ints){0};
    return memory ? (struct remembered){cell.at[0], {cell.at + 1, cell.count - 1}} : (struct remembered){0};
}

/* How many earlier texts begin with this one and then `c`, which may be END_OF_TEXT or ANYTHING. */
static int32_t count_earlier(const struct reading *reading, int32_t c)
{
    struct remembered own = recall(reading->reader, reading->head->memory);
    int32_t count = 0, length = own.text.count;
    for (struct remembered other = own; other.earlier;) {
        other = recall(reading->reader, other.earlier);
        int32_t n_equal = 0;
        while (n_equal < MIN(length, other.text.count) && own.text.at[n_equal] == other.text.at[n_equal])
            n_equal++;
        count += n_equal == length &&
                 (c == ANYTHING || c == (other.text.count > length ? other.text.at[length] : END_OF_TEXT));
        reading->reader->work += 1 + n_equal / 4;
    }
    return count;
}

/* Adds a character to this text, or with END_OF_TEXT begins the next. */
static void remember(const struct reading *reading, int32_t c)
{
    struct reader *reader = reading->reader;
    struct remembered own = recall(reader, reading->head->memory);
    reader->scratch.count = 0;
    for (int32_t i = -1; i < own.text.count + (c != END_OF_TEXT); i++)
        (void)vector_push(reader->budget, reader->scratch,
                          i < 0                ? own.earlier
                          : i < own.text.count ? own.text.at[i]
                                               : c);
    reader->work += own.text.count / 4;
    int32_t memory = intern_ints(reader->budget, &reader->memories, reader->scratch.at, reader->scratch.count) + 1;
    reading->head->memory = c == END_OF_TEXT ? intern_ints(reader->budget, &reader->memories, &memory, 1) + 1 : memory;
}

static bool allows_any(const struct reading *reading, int32_t low, int32_t high)
{
    const struct language *language = reading->rule->language;
    const struct automaton *automaton = &language->automaton;
    struct reader *reader = reading->reader;
    struct place place = reading->head->place;
    int32_t end = low > high ? 0 : automaton->states.at[place.state].end_edge;
    for (int32_t i = automaton_seek(automaton, place.state, low); i < end && automaton->edges.at[i].low <= high; i++) {
        struct edge edge = automaton->edges.at[i];
        struct place next = language_move(language, place, edge.target);
        if (!language_can_finish(language, next)) {
            reader->work++;
            continue;
        }
        for (int32_t c = MAX(edge.low, low); c <= MIN(edge.high, high); c++)
            if (!reading->head->memory ||
                language_has_endings(language, next, count_earlier(reading, c) + 1, &reader->work, reader->max_work))
                return true;
    }
    return false;
}

static bool allows_escaped(const struct reading *reading, int32_t low, int32_t high)
{
    if (reading->rule->spelling == SPELT_JSON)
        return allows_any(reading, low, high);
    return allows_any(reading, low, MIN(high, ' ' - 1)) || allows_any(reading, MAX(low, DELETE), high);
}

static bool take_character(const struct reading *reading, int32_t c)
{
    const struct language *language = reading->rule->language;
    struct head *head = reading->head;
    const struct edge *edge = automaton_edge(&language->automaton, head->place.state, c);
    if (!edge)
        return false;
    struct place next = language_move(language, head->place, edge->target);
    if (head->memory ? !allows_any(reading, c, c) : !language_can_finish(language, next))
        return false;
    head->place = next;
    head->phase = head->bits = 0;
    if (rule_remembers_texts(reading->rule) && reading->forgets && count_earlier(reading, c) == 0)
        head->memory = 0;
    else if (rule_remembers_texts(reading->rule))
        remember(reading, c);
    return true;
}

/* After a byte of UTF-8 that is not ASCII has gone into `bits`. */
static bool go_on_in_character(const struct reading *reading)
{
    struct head *head = reading->head;
    int32_t n_left = head->phase & PHASE_COUNT_MASK, kind = head->phase - n_left;
    int32_t least = kind == PHASE_TWO_BYTES ? 0x80 : kind == PHASE_THREE_BYTES ? 0x800 : FIRST_ASTRAL;
    int32_t low = head->bits << (6 * n_left), high = low + (1 << (6 * n_left)) - 1;
    if (n_left == 0)
        return take_character(reading, low);
    if (!allows_any(reading, MAX(low, least), high))
        return false;
    /* Forgetting the bits where they cannot matter keeps the number of states small. */
    const struct edge *edge = automaton_edge(&reading->rule->language->automaton, head->place.state, low);
    bool remembers = rule_remembers_texts(reading->rule) && (head->memory || !reading->forgets);
    if (low >= least && edge && edge->high >= high && !remembers)
        *head = (struct head){.rule = head->rule,
                              .place = language_move(reading->rule->language, head->place, edge->target),
                              .phase = PHASE_SKIP + n_left};
    return true;
}

static bool take_lead_byte(const struct reading *reading, uint8_t byte)
{
    if (byte < 0xc2 || byte > 0xf4)
        return false;
    int32_t n_left = byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    reading->head->phase = PHASE_SKIP + 8 * n_left + n_left;
    reading->head->bits = byte & (0x3f >> n_left);
    return go_on_in_character(reading);
}

static bool take_continuation(const struct reading *reading, uint8_t byte)
{
    struct head *head = reading->head;
    if ((byte & 0xc0) != 0x80)
        return false;
    if (--head->phase < PHASE_TWO_BYTES) {
        head->phase = head->phase == PHASE_SKIP ? 0 : head->phase;
        return true;
    }
    head->bits = head->bits << 6 | (byte & 0x3f);
    return go_on_in_character(reading);
}

static int32_t join_surrogates(int32_t high, int32_t low)
{
    return FIRST_ASTRAL + (high - FIRST_SURROGATE) * 0x400 + (low - FIRST_LOW_SURROGATE);
}

/* Whether a \u escape from `low` to `high` can begin a character. */
static bool allows_unit(const struct reading *reading, int32_t low, int32_t high)
{
    int32_t first = MAX(low, FIRST_SURROGATE), last = MIN(high, FIRST_LOW_SURROGATE - 1);
    return allows_escaped(reading, low, high) ||
           (first <= last &&
            allows_any(reading, join_surrogates(first, FIRST_LOW_SURROGATE), join_surrogates(last, LAST_SURROGATE)));
}

/* In a second escape, `bits` begins with the low ten bits of the first. */
static bool take_hex_digit(const struct reading *reading, uint8_t byte)
{
    struct head *head = reading->head;
    int32_t letter = (byte | 0x20) - 'a';
    if ((byte < '0' || byte > '9') && (letter < 0 || letter > 5))
        return false;
    head->bits = head->bits << 4 | (byte <= '9' ? byte - '0' : letter + 10);
    int32_t n_left = --head->phase & PHASE_COUNT_MASK;
    int32_t low = (head->bits << (4 * n_left)) & 0xffff, high = low + (1 << (4 * n_left)) - 1;
    if (head->phase >= PHASE_LOW_HEX) {
        int32_t first = FIRST_SURROGATE + (head->bits >> (16 - 4 * n_left));
        low = join_surrogates(first, MAX(low, FIRST_LOW_SURROGATE));
        high = join_surrogates(first, MIN(high, LAST_SURROGATE));
        return allows_any(reading, low, high) && (n_left > 0 || take_character(reading, low));
    }
    if (!allows_unit(reading, low, high))
        return false;
    if (n_left == 0 && (low < FIRST_SURROGATE || low > LAST_SURROGATE))
        return take_character(reading, low);
    if (n_left == 0) {
        head->phase = PHASE_PAIR + 2;
        head->bits -= FIRST_SURROGATE;
    }
    return true;
}

static bool take_escape_letter(const struct reading *reading, uint8_t byte)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, byte, sizeof letters - 1);
    if (letter)
        return (byte != '/' || reading->rule->spelling == SPELT_JSON) &&
               take_character(reading, meanings[letter - letters]);
    reading->head->phase = PHASE_HEX + 4;
    return byte == 'u' && allows_escaped(reading, 0, LAST_CODE_POINT);
}

static bool take_inner_byte(const struct reading *reading, uint8_t byte)
{
    struct head *head = reading->head;
    bool is_json = reading->rule->spelling != SPELT_RAW;
    if (head->phase == 0 && is_json && byte == '\\') {
        head->phase = PHASE_BACKSLASH;
        return allows_escaped(reading, 0, LAST_CODE_POINT) || allows_any(reading, '"', '"') ||
               allows_any(reading, '\\', '\\');
    }
    if (head->phase == 0)
        return byte >= 0x80 ? take_lead_byte(reading, byte)
                            : (!is_json || byte >= ' ') && take_character(reading, byte);
    if (head->phase < PHASE_BACKSLASH)
        return take_continuation(reading, byte);
    if (head->phase == PHASE_BACKSLASH)
        return take_escape_letter(reading, byte);
    if (head->phase < PHASE_PAIR || head->phase > PHASE_LOW_HEX)
        return take_hex_digit(reading, byte);
    bool is_first = head->phase == PHASE_PAIR + 2;
    head->phase = is_first ? PHASE_PAIR + 1 : PHASE_LOW_HEX + 4;
    return byte == (is_first ? '\\' : 'u');
}

enum read_result reader_take(struct reader *reader, const struct rule *rule, struct head *head, uint8_t byte,
                             bool forgets)
{
    struct reading reading = {.reader = reader, .rule = rule, .head = head, .forgets = forgets};
    if (byte != '"' || head->phase != 0 || rule->spelling == SPELT_RAW)
        return take_inner_byte(&reading, byte) ? READ_INSIDE : READ_REFUSED;
    return reader_end(reader, rule, head);
}

enum read_result reader_end(struct reader *reader, const struct rule *rule, struct head *head)
{
    struct reading reading = {.reader = reader, .rule = rule, .head = head};
    if (!language_can_end(rule->language, head->place) || count_earlier(&reading, END_OF_TEXT) > 0)
        return READ_REFUSED;
    int32_t n_texts = 1;
    for (int32_t memory = head->memory; (memory = recall(reader, memory).earlier);)
        n_texts++;
    if (n_texts == rule->times.max)
        return READ_CLOSED;
    remember(&reading, END_OF_TEXT);
    head->place = (struct place){0};
    return n_texts >= rule->times.min ? READ_CLOSED | READ_NEXT_TEXT : READ_NEXT_TEXT;
}

bool reader_can_go_on(struct reader *reader, const struct rule *rule, struct head head)
{
    return allows_any(&(struct reading){.reader = reader, .rule = rule, .head = &head}, 0, LAST_CODE_POINT);
}

bool reader_needs_memory(struct reader *reader, const struct rule *rule, struct head head)
{
    if (count_earlier(&(struct reading){.reader = reader, .rule = rule, .head = &head}, ANYTHING) == 0)
        return false;
    /* Where any character may follow, endings run out only at the greatest length. */
    bool needs = head.phase != 0 || !rule->language->is_open[head.place.state];
    for (int32_t memory = head.memory; !needs && (memory = recall(reader, memory).earlier);)
        needs = recall(reader, memory).text.count == rule->language->length.max;
    return needs;
}
