package agentctl

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzRedactor(f *testing.F) {
	f.Add("url=rabbit://lab:", "hunter2", "@broker/ password = other\n")
	f.Add("Bearer ", "a\"b\\c<é\x00", " -----BEGIN PRIVATE KEY-----")
	f.Add("aab", "aabaa", "baa")
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		testlab.BoundAllocations(t, len(before)+len(secret)+len(after))
		// The mark that takes a secret's place could spell a part of another.
		if len(secret) < shortestSecret || strings.ContainsAny(secret, "()") || strings.Contains(redacted, secret) {
			return
		}
		var r redactor
		r.learn(secret)
		inJSON, _ := json.Marshal(secret)
		for _, quoted := range []string{`"` + secret + `"`, strconv.Quote(secret), string(inJSON)} {
			spelling := quoted[1 : len(quoted)-1]
			if cleaned := r.redact([]byte(before + spelling + after)); bytes.Contains(cleaned, []byte(spelling)) {
				t.Errorf("%q is left in %q", spelling, cleaned)
			}
		}
	})
}
