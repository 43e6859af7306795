#include "engine/schedule/job.h"

#include <assert.h>

bool job_add_track(struct job *job, struct token_list prompt, int32_t max_new_tokens, const struct cache_scope *scope,
                   struct score_sheet *sheet)
{
    assert(job->n_tracks < JOB_MAX_TRACKS);
    return track_init(&job->track[job->n_tracks++], prompt, max_new_tokens, scope, sheet);
}

void job_destroy(struct job *job)
{
    for (int32_t t = 0; t < job->n_tracks; t++)
        track_destroy(&job->track[t]);
}

void job_append(struct job *job, int32_t token)
{
    for (int32_t t = 0; t < job->n_tracks; t++)
        job->track[t].tokens[job->track[t].n_known++] = token;
}
