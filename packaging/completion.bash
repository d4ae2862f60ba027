# Bash completion for rankle. It asks the program for its commands, options, cases and topology keys.
# tests/completion holds the lists of values against the program's own.

# _rankle_field FIELD: of every case, with those of the line's --cases.
_rankle_field() {
    local i folders=()
    for ((i = 2; i < ${#words[@]} - 1; i++)); do
        case ${words[i - 1]}:${words[i]} in
        --cases:* | *:--cases=*) folders+=(--cases "${words[i]#--cases=}") ;;
        esac
    done
    "$program" list --json "${folders[@]}" | sed -n "s/.*\"$1\": \"\([^\"]*\)\".*/\1/p"
}

# _rankle_values OPTION PLACEHOLDER
_rankle_values() {
    local checks='collectives replicas reference data updates'
    local warnings='shared-group nccl-order repeated-samples repeated-order evaluation-padding
        copy-divergence untrained-parameters zero-learning-rate not-finite loss-scale detached-gather'
    case $1:$2 in
    *:FILE) paths=default ;;
    *:DIR) paths=dirnames ;;
    --backend:*) choices='sim mpi nccl' ;;
    --baseline:*) choices=previous ;;
    --device:*) choices='cpu cuda' ;;
    --family:*) choices=$(_rankle_field family) ;;
    --finding:*)
        choices="crash race collective-mismatch error deadlock timeout replica-divergence
            reference-divergence leak $warnings"
        ;;
    --format:*) choices='text markdown json junit html' ;;
    --must-check:*)
        current=${current##*,}
        choices=$checks
        ;;
    --no-check:*)
        current=${current##*,}
        choices="$checks $warnings"
        ;;
    --symptom:*) choices='hang error silent' ;;
    --topology:*)
        current=${current##*,}
        # The program names its keys as it refuses another.
        choices=$("$program" run --topology '?=1' 2>&1 | sed -nE 's/.*the keys are (.*) and (.*)/\1, \2,/; s/,/=/gp')
        compopt -o nospace
        ;;
    --variant:*) choices='faulty fixed' ;;
    esac
}

# _rankle_arguments: of the line's command.
_rankle_arguments() {
    local i help option=${words[-2]} placeholder
    # What follows `doctor -- run` is a command line of `run`.
    for ((i = 2; i < ${#words[@]} - 2; i++)); do
        [[ ${words[1]}:${words[i]}:${words[i + 1]} != doctor:--:run ]] || words=("${words[0]}" "${words[@]:i+1}")
    done
    help=$("$program" help "${words[1]}") || return
    if [[ $current == --*=* ]]; then
        option=${current%%=*}
        current=${current#*=}
    fi
    placeholder=$(awk -v option="$option" '/^  -/ && $1 == option && $2 ~ /^[A-Z\/]+$/ { print $2 }' <<<"$help")
    if [[ ${words[1]}:${words[-2]} == doctor:-- ]]; then
        choices=run
    elif [[ " ${words[*]} " == *" -- "* ]]; then
        paths=default
    elif [[ $placeholder ]]; then
        _rankle_values "$option" "$placeholder"
    else
        case $current:${help%%$'\n'*} in
        -*) choices=$(awk '/^  -/ { print $1 }' <<<"$help") ;;
        *' CASE '*) choices=$(_rankle_field case) ;;
        *PATTERN*) choices=$(_rankle_field case && _rankle_field family) ;;
        *' WORKLOAD '* | *' DB...'* | *' PATH...'*) paths=default ;;
        *) choices=$(awk '/^  -/ { print $1 }' <<<"$help") ;;
        esac
    fi
}

_rankle() {
    local program=${1/#\~/$HOME} line=${COMP_LINE:0:COMP_POINT} words current choices='' paths='' choice
    # COMP_WORDS is split at every =, so the line is split again. The dot keeps an empty last word.
    # shellcheck disable=SC2162 # a backslash keeps a space in its word
    read -a words <<<"$line."
    current=${words[-1]%.}

    if [[ ${#words[@]} == 2 && $current == -* ]]; then
        choices='--help --version'
    elif [[ ${#words[@]} == 2 || ${#words[@]}:${words[1]} == 3:help ]]; then
        choices=$("$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\).*/\1/p')
    else
        _rankle_arguments
    fi

    COMPREPLY=()
    [[ -z $paths ]] || compopt -o "$paths"
    # Bash replaces $2, which may start before `current`. Not `compgen -W`, which expands its words.
    while read -r choice; do
        [[ $choice && $choice == "$current"* ]] && COMPREPLY+=("${2%"$current"}$choice")
    done < <(tr -s ' ' '\n' <<<"$choices" | sort -u)
    return 0
} 2>/dev/null

complete -F _rankle rankle
