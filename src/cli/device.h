/* Picks the back end. */
#pragma once

#include "kernels/backend.h"

/* `device` is the value of --device. Logs the choice and the reason. */
struct backend *device_open(const char *device, const struct backend_config *config, struct error *error);
