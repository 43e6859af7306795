/* tombola pull: brings a model's files up to date, and checks that its config can be served. */
#include <stdio.h>

#include "cli/command.h"
#include "cli/locate.h"
#include "model/config.h"

static bool pull(struct options *options, struct error *error)
{
    struct located located;
    struct model_config *config = NULL;
    if (locate_all(options, true, &located, error))
        config = model_config_load(located.folder, (struct config_options){0}, error);
    bool is_usable = config != NULL;
    if (is_usable)
        puts(located.base_name ? located.adapter[0].folder : located.folder);
    model_config_free(config);
    arena_free(&located.arena);
    return is_usable;
}

const struct command pull_command = {
    .name = "pull",
    .operands = "MODEL",
    .summary = "Downloads or updates a model ahead of time, and prints where it is.",
    .flags = "--revision|--download-dir|--log-format",
    .run = pull,
};
