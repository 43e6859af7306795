/* What the loader hands to the forward pass. Private to this folder. Whatever a family lacks is NULL. */
#pragma once

#include "model/model.h"

struct norm_weights {
    struct vector *weight, *bias;
};

struct linear_weights {
    struct matrix *matrix;
    struct vector *bias;
};

struct layer_weights {
    struct norm_weights attention_norm, mlp_norm;
    struct vector *query_norm, *key_norm;
    struct linear_weights projection[PROJECTION_COUNT];
};

struct model {
    struct model_config config;
    struct backend *backend;
    uint64_t digest;

    struct matrix *tokens, *positions;
    struct vector *rope_frequencies;
    struct norm_weights final_norm;
    struct linear_weights head;    /* its matrix may be `tokens` */
    struct layer_weights layers[]; /* [n_layers] */
};
