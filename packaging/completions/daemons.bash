# Completes the flags of l2agent, ovnagent and ovnmonitor from their --help, and file names otherwise.
_l2agent_flags() {
  [[ $2 == -* ]] || return 0
  mapfile -t COMPREPLY < <(compgen -W "$("$1" --help | grep -oE -- '--[a-z][a-z_-]+' | sort -u)" -- "$2")
}
complete -o default -F _l2agent_flags l2agent ovnagent ovnmonitor
