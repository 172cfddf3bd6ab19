package process

import (
	"regexp"
	"strings"

	"github.com/sched/sched/protocol/backendv1"
)

const (
	pythonName = `(?:python|pypy)[\d.]*t?`
	codeFlag   = `-[bBdEiIOPqRsSuvx]*c`
	shellWord  = `(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|<>()])+`
	shellSpace = `(?:[ \t]|\\\n)+`
)

var (
	pythonWord   = regexp.MustCompile(`(^|/)` + pythonName + `$`)
	codeFlagWord = regexp.MustCompile(`^` + codeFlag + `$`)

	// braced finds placeholders, and steps over Python programs in a shell's script.
	braced = regexp.MustCompile(`(?s)\b` + pythonName + shellSpace + `(?:(?:-[WX]` + shellSpace + `\S+|-[^\scm]\S*)` + shellSpace + `)*?` +
		codeFlag + shellSpace + shellWord + `|\{\{\w+\}\}|\$?\{\w+\}`)
)

func placeholders(req *backendv1.PrepareRequest) map[string]string {
	gang := req.GetGang()
	nodes, cards := len(gang.GetAddresses()), len(req.GetDevices())
	return map[string]string{
		"{rank}":        number(gang.GetRank()),
		"{local_rank}":  number(gang.GetLocalRank()),
		"{world_size}":  number(gang.GetWorldSize()),
		"{node_rank}":   number(gang.GetNodeRank()),
		"{nodes}":       number(nodes),
		"{master_addr}": gang.GetAddresses()[0],
		"{master_port}": gang.GetPort(),
		"{host_file}":   gang.GetHostFile(),
		"{gpus}":        number(cards),
		"{total_gpus}":  number(cards * nodes),
	}
}

// fill puts values in place of the command's placeholders. It leaves the
// program after `python -c` alone, where {rank} is most likely in an f-string.
func fill(command []string, values map[string]string) []string {
	for i, word := range command {
		if isPythonProgram(command[:i]) {
			continue
		}
		command[i] = braced.ReplaceAllStringFunc(word, func(found string) string {
			if value, known := values[found]; known {
				return value
			}
			inner := found[1 : len(found)-1]
			if _, escaped := values[inner]; escaped {
				return inner
			}
			return found
		})
	}
	return command
}

// isPythonProgram reports whether the words end in `python [options] -c`.
func isPythonProgram(before []string) bool {
	last := len(before) - 1
	if last < 1 || !codeFlagWord.MatchString(before[last]) {
		return false
	}
	for i := last - 1; i >= 0 && !codeFlagWord.MatchString(before[i]); i-- {
		if pythonWord.MatchString(before[i]) {
			return true
		}
		isOption := strings.HasPrefix(before[i], "-") || i > 0 && (before[i-1] == "-W" || before[i-1] == "-X")
		if !isOption {
			break
		}
	}
	return false
}
