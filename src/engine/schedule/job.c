#include "engine/schedule/job.h"

#include <assert.h>
#include <stdlib.h>

bool job_add_track(struct job *job, struct token_list prompt, int32_t max_new_tokens, const struct cache_scope *scope,
                   struct score_sheet *sheet)
{
    assert(job->n_tracks < JOB_MAX_TRACKS && prompt.count > 0);
    int32_t capacity = prompt.count + max_new_tokens;
    struct track *track = &job->track[job->n_tracks++];
    *track = (struct track){
        .tokens = malloc((size_t)capacity * sizeof *track->tokens),
        .n_known = prompt.count,
        .blocks = malloc((size_t)blocks_for(capacity) * sizeof *track->blocks),
        .scope = *scope,
        .sheet = sheet,
    };
    if (!track->tokens || !track->blocks)
        return false;
    memcpy(track->tokens, prompt.ids, (size_t)prompt.count * sizeof *track->tokens);
    return true;
}

int64_t job_track_bytes(int32_t n_prompt_tokens)
{
    return n_prompt_tokens * (int64_t)sizeof(int32_t) + blocks_for(n_prompt_tokens) * (int64_t)sizeof(block_id);
}

void job_destroy(struct job *job)
{
    for (int32_t t = 0; t < job->n_tracks; t++) {
        assert(job->track[t].n_blocks == 0);
        free(job->track[t].tokens);
        free(job->track[t].blocks);
    }
}

void job_append(struct job *job, int32_t token)
{
    for (int32_t t = 0; t < job->n_tracks; t++)
        job->track[t].tokens[job->track[t].n_known++] = token;
}
