package router

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
)

type chainName struct{ table, chain string }

// chain has the policy "-" unless it is built in.
type chain struct {
	policy string
	rules  []rule
}

type rule struct {
	text       string
	conditions []option
	target     string
	// arguments holds the target's options.
	arguments map[string]string
}

// option is a condition, of the module that was last named.
type option struct {
	module, name, value string
	negated             bool
}

// readRules takes those of whichever back end the L3 agent uses.
func readRules(ctx context.Context, namespace string, ipv6 bool) (map[chainName]*chain, error) {
	program := "iptables"
	if ipv6 {
		program = "ip6tables"
	}
	for _, backEnd := range []string{"", "-nft", "-legacy"} {
		text, err := exec.CommandContext(ctx, "ip", "netns", "exec", namespace, program+backEnd+"-save").Output()
		if err == nil && strings.Contains(string(text), "\n:neutron-") {
			return parseRules(string(text)), nil
		}
	}
	return nil, fmt.Errorf(`"ip netns exec %s %s-save" shows none of the L3 agent's rules`, namespace, program)
}

var word = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)

// parseRules reads the output of iptables-save.
func parseRules(text string) map[chainName]*chain {
	chains := map[chainName]*chain{}
	var table string
	for line := range strings.Lines(text) {
		switch words := word.FindAllString(line, -1); {
		case len(words) == 1 && line[0] == '*':
			table = words[0][1:]
		case len(words) > 1 && line[0] == ':':
			chains[chainName{table, words[0][1:]}] = &chain{policy: words[1]}
		case len(words) > 1 && words[0] == "-A" && chains[chainName{table, words[1]}] != nil:
			c := chains[chainName{table, words[1]}]
			c.rules = append(c.rules, parseRule(strings.TrimSpace(line), words[2:]))
		}
	}
	return chains
}

func parseRule(text string, words []string) rule {
	r := rule{text: text, arguments: map[string]string{}}
	var o option
	for i, name := range words {
		if name == "!" {
			o.negated = true
		}
		if name[0] != '-' {
			continue
		}
		o.name, o.value = name, ""
		if i+1 < len(words) && words[i+1][0] != '-' && words[i+1] != "!" {
			o.value = words[i+1]
		}
		switch {
		case name == "-m":
			o.module = o.value
		case name == "-j":
			r.target = o.value
		case r.target != "":
			r.arguments[name] = o.value
		default:
			r.conditions = append(r.conditions, o)
		}
		o.negated = false
	}
	return r
}
