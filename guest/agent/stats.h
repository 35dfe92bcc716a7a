#pragma once

#include "guest/agent/builtin.h"

chore_fn gauge_read;
