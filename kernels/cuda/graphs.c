/* Captures a program's body once for each padded shape of step, and replays it. */
#include <stdlib.h>

#include "kernels/cuda/state.h"

bool graphs_open(struct graphs *graphs, const struct program *program, const struct step_limits *limits,
                 struct error *error)
{
    while (graphs->n_body_ops < program->n_ops &&
           program->value[program->op[graphs->n_body_ops].output].rows == ROWS_OF_TOKENS)
        graphs->n_body_ops++;
    int32_t count = (bucket_for(limits->max_tokens).index + 1) * GRAPHS_PER_BUCKET;
    graphs->body = calloc(count, sizeof *graphs->body);
    graphs->count = graphs->body ? count : 0;
    return graphs->body || fail_no_memory(error);
}

void graphs_drop(struct graphs *graphs)
{
    for (int32_t i = 0; i < graphs->count; i++) {
        if (graphs->body[i])
            cuda_ignore(cudaGraphExecDestroy(graphs->body[i]));
        graphs->body[i] = NULL;
    }
}

void graphs_close(struct graphs *graphs)
{
    graphs_drop(graphs);
    free(graphs->body);
}

static bool capture_body(struct cuda_backend *cuda, cudaGraphExec_t *body, struct error *error)
{
    const char *action = "capturing a graph";
    if (!cuda_ok(cudaStreamBeginCapture(cuda->gpu.stream, cudaStreamCaptureModeThreadLocal), action, error))
        return false;
    bool ok = ops_launch(cuda, cuda->graphs.bound, 0, cuda->graphs.n_body_ops, error);
    /* A capture that went wrong must be ended too, or the stream stays unusable. */
    cudaGraph_t graph = NULL;
    cudaGraphExec_t instance = NULL;
    cudaError_t ended = cudaStreamEndCapture(cuda->gpu.stream, &graph);
    ok = ok && cuda_ok(ended, action, error) && cuda_ok(cudaGraphInstantiate(&instance, graph, 0), action, error);
    if (graph)
        cuda_ignore(cudaGraphDestroy(graph));
    *body = ok ? instance : NULL;
    return ok;
}

bool graphs_launch(struct cuda_backend *cuda, const struct bound_program *bound, struct error *error)
{
    struct graphs *graphs = &cuda->graphs;
    const struct batch *batch = &cuda->batch;
    if (graphs->bound != bound) {
        graphs_drop(graphs);
        graphs->bound = bound;
    }
    cudaGraphExec_t *body =
        &graphs->body[batch->bucket.index * GRAPHS_PER_BUCKET + 2 * batch->has_wide + batch->has_narrow];
    return (*body || capture_body(cuda, body, error)) &&
           cuda_ok(cudaGraphLaunch(*body, cuda->gpu.stream), "launching a graph", error) &&
           (batch->n_logits == 0 || ops_launch(cuda, bound, graphs->n_body_ops, bound->program->n_ops, error));
}
