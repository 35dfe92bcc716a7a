#pragma once

#include "guest/agent/builtin.h"

chore_fn timers_check;
