/* The back end's log lines. A module has a copy of base/log.c of its own, which knows neither the program's format nor
 * its thread, so the program puts its own functions here. */
#pragma once

#include "kernels/cuda_module.h"

extern struct cuda_log cuda_log;
