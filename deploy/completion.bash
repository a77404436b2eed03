# Bash completion for the PSSP programs. Commands and options come from --help, so they cannot go stale.

_pssp_subcommands() {
  "$@" --help 2>/dev/null | sed -n '/^\(Subcommands\|SUBCOMMANDS\|Commands\):/,/^$/s/^  \([a-z][a-z0-9-]*\).*/\1/p'
}

_pssp_complete() {
  local typed=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[0]}") word offered
  offered=$(_pssp_subcommands "${command[@]}")
  # Only names that the program lists are passed back to it, so completing never runs a command.
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ -n $word ]] && grep -qxF -- "$word" <<<"$offered"; then
      command+=("$word")
      local siblings=$offered
      offered=$(_pssp_subcommands "${command[@]}")
      [[ $offered != "$siblings" ]] || offered='' # One screen of help for all commands.
    fi
  done
  if [[ $typed == -* ]]; then
    offered=$("${command[@]}" --help 2>/dev/null | sed -n 's/^ \{2,10\}\(-., *\)\{0,1\}\(--[a-z0-9-]*\).*/\2/p')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$offered" -- "$typed")
}

complete -o default -F _pssp_complete pssp-broker pssp pssp-bench pssp-pair-relay pssp-push-gateway
