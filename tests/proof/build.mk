PROOF_PARTS := $(addprefix prove-,virtq guest_span smoke accessors)

.PHONY: prove prove-mutants $(PROOF_PARTS)
prove: $(PROOF_PARTS)

$(PROOF_PARTS): prove-%: | needs-build needs-prove
	$(Q)mkdir -p $(B)/proof && tests/proof/prove $* $(B)/proof/$*.log

prove-mutants: | needs-build needs-prove
	$(Q)tests/proof/mutants
