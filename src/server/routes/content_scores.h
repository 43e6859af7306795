/* Which of a choice's tokens wrote each segment of content. Responses gives logprobs for those alone, and none for
 * reasoning, calls or markers. */
#pragma once

#include "server/call/call.h"

/* A zeroed one is empty. */
struct content_scores {
    struct buffer tokens; /* of a struct that the .c file has */
    size_t n_judged;      /* the text of the others may still be held back */
};

/* In place of reply_read_event. */
void content_scores_read_event(struct content_scores *scores, const struct call *call, struct reply_parser *parser,
                               const struct output_event *event);

/* The member `logprobs`: the segment's tokens, from the choice's token number `first` on. */
void content_scores_write(const struct content_scores *scores, const struct call *call, int32_t segment, size_t first);
