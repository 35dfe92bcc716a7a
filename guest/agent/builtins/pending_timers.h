#pragma once

#include "guest/agent/builtin.h"

builtin_fn timers_check;
