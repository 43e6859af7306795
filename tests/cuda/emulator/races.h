/* Races between blocks. Blocks run one after another, so no order of them shows one, and ThreadSanitizer sees a single
 * fiber play a thread in all of them. Instead, a build with that sanitizer passes each access of a kernel through here
 * first. Two blocks of one launch may share a byte only if both read it, or both use atomics. */
#pragma once

#include "cuda/emulator/shared.h"

namespace emulator
{

/* Memory that blocks have in common. */
void watch_for_races(Range range);

void begin_watched_launch();
void begin_watched_block();
void end_watched_launch();

} // namespace emulator
