/* Keeps track of which members of an object have been written, and says which may come next.
 *
 * In a head of a KIND_MEMBERS rule, `place.state` is how many required members have begun, `place.count` how many of
 * any kind, and `memory` is the set of optional ones. */
#pragma once

#include "grammar/match/reader.h"

/* A rule to read, and the head to go on with after it. */
struct member_move {
    int32_t rule;
    struct head then;
};

typedef VECTOR(struct member_move) member_moves;

/* Fills `moves` with the ways on from a head, none of which is a dead end. Returns whether the members may also end. */
bool members_list_moves(struct reader *reader, const struct rule *rules, struct head head, member_moves *moves);
