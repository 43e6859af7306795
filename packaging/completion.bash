# Completes tombola's commands, flags and choices from its --help, so that it is never out of date.
# shellcheck shell=bash
_tombola() {
    local current=$2 previous=$3 help words=''
    help=$("$1" --help 2>/dev/null)
    if ((COMP_CWORD == 1)) && [[ $current != -* ]]; then
        words=$(sed -n 's/^[^:]*: *tombola \([a-z][a-z-]*\) .*/\1/p' <<<"$help")
    elif [[ $current == -* ]]; then
        words=$(grep -oE -- '--[a-z][a-z0-9-]*' <<<"$help" | sort -u)
    elif [[ $previous =~ ^--[a-z0-9-]+$ ]]; then
        words=$(sed -n "/^ *$previous [a-z0-9][^ ]*|/ { s/^ *[^ ]* //; s/\[[^]]*\]//g; y/|/ /; p; }" <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _tombola tombola
