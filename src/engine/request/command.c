#include "engine/request/command.h"

#include <stdlib.h>

struct engine_command *engine_command_create(enum engine_command_kind kind, struct str folder)
{
    struct engine_command *command = calloc(1, sizeof *command + folder.length + 1);
    if (!command)
        return NULL;
    command->kind = kind;
    command->references = 1;
    pthread_mutex_init(&command->lock, NULL);
    if (folder.length > 0)
        memcpy(command->folder, folder.data, folder.length);
    return command;
}

void engine_command_retain(struct engine_command *command)
{
    pthread_mutex_lock(&command->lock);
    command->references++;
    pthread_mutex_unlock(&command->lock);
}

static void unlock_and_release(struct engine_command *command)
{
    bool was_last = --command->references == 0;
    pthread_mutex_unlock(&command->lock);
    if (!was_last)
        return;
    pthread_mutex_destroy(&command->lock);
    free(command);
}

void engine_command_close(struct engine_command *command)
{
    pthread_mutex_lock(&command->lock);
    command->waiter.wake = NULL;
    unlock_and_release(command);
}

const struct command_result *engine_command_poll(struct engine_command *command, struct waiter waiter)
{
    pthread_mutex_lock(&command->lock);
    bool is_done = command->is_done;
    if (!is_done)
        command->waiter = waiter;
    pthread_mutex_unlock(&command->lock);
    return is_done ? &command->result : NULL;
}

void engine_command_finish(struct engine_command *command, const struct command_result *result)
{
    pthread_mutex_lock(&command->lock);
    command->result = *result;
    command->is_done = true;
    if (command->waiter.wake)
        command->waiter.wake(command->waiter.context);
    unlock_and_release(command);
}
