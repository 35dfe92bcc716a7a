# Completion for wick. The words come from its own help, so they are those of the installed release.
# shellcheck shell=bash

_wick_names() {
	"$@" 2>/dev/null | awk 'NR > 1 { print $1 }'
}

_wick_words() {
	local wick=$1 current=$2 previous=$3 command=${COMP_WORDS[1]} commands
	commands=$("$wick" --help | sed -nE 's/^  (.{15}) .*/\1/; T; s/ +$//p')
	if ((COMP_CWORD == 1)); then
		cut -d' ' -f1 <<<"$commands"
		return
	fi
	if ! grep -qxF -- "$command" <<<"$commands"; then
		((COMP_CWORD > 2)) || awk -v group="$command" '$1 == group { print $2 }' <<<"$commands"
		command+=" ${COMP_WORDS[2]}"
		grep -qxF -- "$command" <<<"$commands" || return
	fi

	# shellcheck disable=SC2086 # it may be two words
	case $previous:$current:$command in
	--image:* | *:*:'image rm') _wick_names "$wick" image ls ;;
	--template:* | --offer-template:* | *:*:'template rm' | *:*:'template push') _wick_names "$wick" template ls ;;
	*:-*:*) "$wick" $command --help | grep -oE -- '--[a-z][a-z-]*' ;;
	-v:[./~]* | --volume:[./~]*) ;; # the shell completes a path
	-v:* | --volume:* | *:*:'volume rm' | *:*:'volume inspect') _wick_names "$wick" volume ls ;;
	--add:*:allow | --remove:*:allow) if ((COMP_CWORD == 3)); then _wick_names "$wick" ls; else printf '%s\n' apt npm pypi; fi ;;
	*) ! "$wick" $command --help | head -n 1 | grep -qw SANDBOX || _wick_names "$wick" ls ;;
	esac
}

_wick() {
	local word
	COMPREPLY=()
	[[ " ${COMP_WORDS[*]:0:COMP_CWORD} " != *' -- '* ]] || return 0
	# Not compgen -W, which would expand what a name holds.
	while read -r word; do
		[[ $word != "$2"* ]] || COMPREPLY+=("$word")
	done < <(_wick_words "$@" | sort -u)
}

complete -o default -F _wick wick
