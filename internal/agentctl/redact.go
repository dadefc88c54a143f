package agentctl

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	struck = "(not shown)"
	// shortestSecret keeps a value such as "1" from being struck out of every flow. One that short is
	// still struck wherever it is named as a secret.
	shortestSecret = 5
)

var secretShapes = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`), struck},
	{regexp.MustCompile(`(://)[^\s"]*:[^\s"]*@`), "${1}" + struck + "@"},
	{regexp.MustCompile(`(?i)\b(bearer|basic) [\w+/=.~-]{8,}`), "$1 " + struck},
	{
		regexp.MustCompile(`(?i)((?:passw(?:or)?d|passphrase|secret|token|credentials?|psk|(?:api|private|access|secret)[_-]?key)\\?["']?\s?[=:]\s?)` +
			`(?:(\\?")(?:[^"\\\n]|\\[^"])*|(')[^'\n]*|\(not shown\)|[^\s"'\\]+)`),
		"${1}${2}${3}" + struck,
	},
}

// secretWords spares most text the patterns, which are slow on a large dump.
var secretWords = []string{"private key", "://", "bearer ", "basic ", "passw", "passphrase", "secret", "token", "credential", "psk", "key"}

// redactor strikes secrets out of text: those that it has been told, and whatever looks like one.
type redactor struct{ known []string }

func (r *redactor) learn(secrets ...string) {
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			r.known = append(r.known, secret, strings.Trim(strconv.Quote(secret), `"`))
		}
	}
	// A password may be part of a URL that is a secret too.
	slices.SortFunc(r.known, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	r.known = slices.Compact(r.known)
}

func (r *redactor) clean(text []byte) []byte {
	lower := bytes.ToLower(text)
	if slices.ContainsFunc(secretWords, func(word string) bool { return bytes.Contains(lower, []byte(word)) }) {
		for _, shape := range secretShapes {
			text = shape.pattern.ReplaceAll(text, []byte(shape.with))
		}
	}
	for _, secret := range r.known {
		text = bytes.ReplaceAll(text, []byte(secret), []byte(struck))
	}
	return text
}
