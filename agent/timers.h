#pragma once

#include "agent/chore.h"

chore_fn timers_check;
