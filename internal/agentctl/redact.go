package agentctl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
)

const (
	redacted = "(not shown)"
	// shortestSecret keeps a value such as "1" from being redacted in every flow. One that short is
	// still redacted wherever it is named as a secret.
	shortestSecret = 5
)

// secretShapes match what looks like a secret. Their groups are the part to redact.
var secretShapes = []*regexp.Regexp{
	regexp.MustCompile(`(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))`),
	regexp.MustCompile(`://([^\s"]*:[^\s"]*)@`),
	regexp.MustCompile(`(?i)\b(?:bearer|basic) ([\w+/=.~-]{8,})`),
	regexp.MustCompile(`(?i)(?:passw(?:or)?d|passphrase|secret|token|credentials?|psk|(?:api|private|access|secret)[_-]?key)\\?["']?\s?[=:]\s?` +
		`(?:\\?"((?:[^"\\\n]|\\[^"])*)|'([^'\n]*)|(\(not shown\)|[^\s"'\\]+))`),
}

// secretWords spares most text the patterns, which are slow on a large dump.
var secretWords = []string{"private key", "://", "bearer ", "basic ", "passw", "passphrase", "secret", "token", "credential", "psk", "key"}

// redactor removes secrets from text: those that it has been told, and whatever looks like one.
type redactor struct{ known []string }

// learn takes each secret as it is, and as a log line and JSON would quote it.
func (r *redactor) learn(secrets ...string) {
	for _, secret := range secrets {
		if len(secret) < shortestSecret {
			continue
		}
		inJSON, _ := json.Marshal(secret) // A string always can be.
		r.known = append(r.known, secret)
		for _, quoted := range []string{strconv.Quote(secret), string(inJSON)} {
			r.known = append(r.known, quoted[1:len(quoted)-1])
		}
	}
	slices.Sort(r.known)
	r.known = slices.Compact(r.known)
}

type span struct{ start, end int }

// redact finds all secrets before it redacts any, since redacting a part of one would hide the rest from the search.
func (r *redactor) redact(text []byte) []byte {
	spans := append(r.findKnown(text), findShapes(text)...)
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	cleaned, done := make([]byte, 0, len(text)), 0
	for i, s := range spans {
		if i == 0 || s.start > done {
			cleaned = append(append(cleaned, text[done:s.start]...), redacted...)
		}
		done = max(done, s.end)
	}
	return append(cleaned, text[done:]...)
}

func (r *redactor) findKnown(text []byte) (spans []span) {
	for _, secret := range r.known {
		for end := 0; ; {
			i := bytes.Index(text[end:], []byte(secret))
			if i < 0 {
				break
			}
			end += i + len(secret)
			spans = append(spans, span{end - len(secret), end})
		}
	}
	return spans
}

func findShapes(text []byte) (spans []span) {
	lower := bytes.ToLower(text)
	if !slices.ContainsFunc(secretWords, func(word string) bool { return bytes.Contains(lower, []byte(word)) }) {
		return nil
	}
	for _, shape := range secretShapes {
		for _, match := range shape.FindAllSubmatchIndex(text, -1) {
			for group := range slices.Chunk(match[2:], 2) {
				if group[0] >= 0 {
					spans = append(spans, span{group[0], group[1]})
				}
			}
		}
	}
	return spans
}
