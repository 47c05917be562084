// The shells' side of completion. Each asks the command itself at every Tab, so a saved copy outlasts upgrades.
// The answer's first line says which local paths to offer, and each further line is a candidate.

/** Bash cuts words at `:` and `=` too, so it is told only what to add to its own last piece. */
const BASH = `# Completion of maplejuice for bash.
_maplejuice() {
  local paths rest
  COMPREPLY=()
  {
    read -r paths
    while IFS= read -r rest; do COMPREPLY+=("$2$rest"); done
  } < <("\${1/#\\~\\//$HOME/}" completion bash --line "\${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
  case $paths in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
  esac
  if [[ $paths == files && \${#COMPREPLY[@]} -gt 0 ]]; then
    compopt -o filenames
    mapfile -t -O "\${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
  elif [[ \${COMPREPLY[0]-} == */ ]]; then
    compopt -o nospace
  fi
}
complete -F _maplejuice maplejuice
`;

const ZSH = `#compdef maplejuice
# Completion of maplejuice for zsh.
_maplejuice() {
  local -a answer finished folders
  local line="\${words[1,CURRENT-1]} \${(q)\${(Q)PREFIX}}" result=1
  answer=("\${(@f)$(\${~words[1]} completion zsh --line "$line" 2>/dev/null)}")
  folders=(\${(M)answer[2,-1]:#*/})
  finished=(\${answer[2,-1]:#*/})
  _describe 'word' finished -- folders -S '' && result=0
  [[ $answer[1] == none ]] || compset -P '--[^=]#='
  case $answer[1] in
    files) _files && result=0 ;;
    folders) _files -/ && result=0 ;;
  esac
  return result
}
if [[ $funcstack[1] == _maplejuice ]]; then _maplejuice "$@"; else compdef _maplejuice maplejuice; fi
`;

export const SCRIPTS: Record<'bash' | 'zsh', string> = { bash: BASH, zsh: ZSH };
