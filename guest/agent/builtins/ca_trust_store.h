/* Makes the guest's programs trust the CA that the host's proxy signs with. */
#pragma once

/* Points programs that ship their own roots at the system's, unless the command overrides this. */
void trust_store_set_env(void);
