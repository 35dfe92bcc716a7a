#pragma once

#include "guest/agent/builtin.h"

builtin_fn stats_read;
