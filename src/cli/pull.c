/* tombola pull: brings a model's files up to date, and checks that its config can be served. */
#include <stdio.h>

#include "cli/command.h"
#include "hub/hub.h"
#include "model/config.h"

static bool pull(struct options *options, struct error *error)
{
    char folder[PATH_MAX];
    if (!hub_locate(options->model, options->revision, true, folder, error))
        return false;
    struct model_config *config = model_config_load(folder, (struct config_options){0}, error);
    if (!config)
        return false;
    model_config_free(config);
    puts(folder);
    return true;
}

const struct command pull_command = {
    .name = "pull",
    .summary = "downloads or updates one ahead of time, and prints its folder.",
    .flags = "--revision|--log-format",
    .run = pull,
};
