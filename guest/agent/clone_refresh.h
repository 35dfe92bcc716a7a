/* What tells a machine from its copies. */
#pragma once

/*
 * Gives a copy its own boot id and, if its disk has one, its own machine id. Call it once the
 * kernel's generator has been reseeded. A guest that has taken /proc or /dev apart keeps its ids.
 */
void identity_renew(void);
void identity_renew_machine_id(void);
