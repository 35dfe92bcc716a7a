#pragma once

#include "agent/chore.h"

chore_fn gauge_read;
