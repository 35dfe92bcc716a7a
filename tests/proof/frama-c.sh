#!/usr/bin/env bash
# Sourced from the root of the tree: how Frama-C is run, for the proof and its mutants alike.

export WHY3CONFIG=tests/proof/why3.conf

# Z3's own count of its work, so that a verdict does not depend on the machine or its load.
PROOF_STEPS=6000000
SMOKE_STEPS=150000

die() {
	echo "prove: $*" >&2
	exit 1
}

# frama_c UNIT OPTION...: reads devices/*/UNIT.c, with the contracts of tests/proof/UNIT.h in front.
frama_c() {
	local headers='-I. -idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu'
	nice frama-c -c11 -machdep gcc_x86_64 devices/*/"$1.c" \
		-cpp-extra-args="$headers -include tests/proof/$1.h" "${@:2}" 2>&1
}

# wp UNIT FUNCTION,... OPTION...
wp() {
	frama_c "$1" -wp -wp-fct "$2" -wp-rte -wp-model Typed+cast -wp-no-filter \
		-wp-definitions-terminate -wp-declarations-terminate -wp-frama-c-stdlib-terminate \
		-wp-prover z3 -wp-par 1 -wp-cache none -wp-steps $PROOF_STEPS -wp-timeout 300 \
		-wp-warn-key pedantic-assigns=inactive "${@:3}"
}

# Tries to derive false from each precondition and loop invariant, on each branch, after each call.
smoke() {
	wp "$1" "$2" -wp-smoke-tests -wp-steps $SMOKE_STEPS -wp-smoke-timeout 300 \
		-wp-prop=-@requires,-@ensures,-@assigns,-@assert,-@invariant,-@variant,-@terminates
}

# Runs an accessor on an object of just the size that its contract names, with any contents.
eva() {
	local bytes
	bytes=$(grep -B3 "^static .* $1(" tests/proof/virtq.h | grep -oP 'in_ram\(at, \K\d+')
	frama_c virtq -eva -lib-entry -main "$1" -eva-context-valid-pointers -eva-context-width "$bytes"
}

# These read a log. Frama-C exits with 0 whether or not it proved anything.
all_proved() {
	grep -qE '^\[wp\] Proved goals: +([1-9][0-9]*) / \1$' "$1"
}

no_alarm() {
	grep -q '^ *0 alarms generated' "$1" && grep -q 'In this function, .* 100% coverage' "$1"
}
