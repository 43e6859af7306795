/* A head goes round two phases. BETWEEN members it offers the separator, if any member could follow it. At a NAME it
 * offers each member that could. The head under an optional member only notes which one it is, in `bits`, and the set
 * grows when that member has ended: so a name costs one new set, and not one for each that it might have been.
 *
 * Taking an optional member never puts the minimum out of reach, since it leaves the sum of those written and those
 * still available as it was. So only the maximum has to be looked ahead to. */
#include "grammar/match/members.h"

enum { PHASE_BETWEEN, PHASE_NAME, PHASE_AFTER_OPTIONAL };

static struct ints recall_set(const struct reader *reader, struct head head)
{
    struct ints cell = head.memory ? interned_ints(&reader->memories, head.memory - 1) : (struct ints){0};
    return head.memory ? (struct ints){cell.at + 1, cell.count - 1} : cell;
}

static bool set_has(struct ints set, int32_t member)
{
    return member / 32 < set.count && (uint32_t)set.at[member / 32] >> (member % 32) & 1;
}

static int32_t add_to_set(struct reader *reader, struct ints set, int32_t member)
{
    reader->scratch.count = 0;
    (void)vector_push(reader->budget, reader->scratch, 0); /* no earlier memory */
    for (int32_t word = 0; word < MAX(set.count, member / 32 + 1); word++) {
        uint32_t bits = word < set.count ? (uint32_t)set.at[word] : 0;
        (void)vector_push(reader->budget, reader->scratch,
                          (int32_t)(bits | (uint32_t)(word == member / 32) << (member % 32)));
    }
    reader->work += reader->scratch.count - 1;
    return intern_ints(reader->budget, &reader->memories, reader->scratch.at, reader->scratch.count) + 1;
}

static void offer(struct reader *reader, const struct rule *rules, member_moves *moves, int32_t rule, struct head then)
{
    if (rules[rule].kind != KIND_NOTHING)
        (void)vector_push(reader->budget, *moves, (struct member_move){.rule = rule, .then = then});
}

/* Stops once it has `most`. */
static void list_members(struct reader *reader, const struct rule *rules, struct head head, int32_t most,
                         member_moves *moves)
{
    const struct members *members = rules[head.rule].members;
    int32_t count = head.place.count, n_owed = members->required.count - head.place.state;
    bool has_room = count + n_owed < members->count.max;
    struct head then = head;
    then.phase = PHASE_BETWEEN;
    /* Without a maximum, the count stops once it has told what it can, so that heads repeat. */
    then.place.count += members->count.max != NO_LIMIT || count < MAX(members->count.min, 1);

    if (n_owed > 0) {
        struct head after = then;
        after.place.state++;
        offer(reader, rules, moves, members->required.at[head.place.state], after);
    } else if (count < members->count.min) {
        struct head after = then;
        after.place.count = members->count.min;
        offer(reader, rules, moves, members->fillers.at[count - members->required.count], after);
    } else if (has_room) {
        offer(reader, rules, moves, members->other, then);
    }
    struct ints written = recall_set(reader, head);
    then.phase = PHASE_AFTER_OPTIONAL;
    for (; has_room && then.bits < members->optional.count && moves->count < most; then.bits++)
        if (!set_has(written, then.bits))
            offer(reader, rules, moves, members->optional.at[then.bits], then);
    reader->work += then.bits / 4;
}

bool members_list_moves(struct reader *reader, const struct rule *rules, struct head head, member_moves *moves)
{
    const struct members *members = rules[head.rule].members;
    moves->count = 0;
    if (head.phase == PHASE_NAME) {
        list_members(reader, rules, head, INT32_MAX, moves);
        return false;
    }
    if (head.phase == PHASE_AFTER_OPTIONAL)
        head.memory = add_to_set(reader, recall_set(reader, head), head.bits);
    head.phase = PHASE_NAME;
    head.bits = 0;
    list_members(reader, rules, head, 1, moves);
    if (moves->count > 0) {
        moves->count = 0;
        offer(reader, rules, moves, head.place.count == 0 ? members->before_first : members->before_next, head);
    }
    return head.place.state == members->required.count && head.place.count >= members->count.min;
}
