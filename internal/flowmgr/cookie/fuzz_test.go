package cookie_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzRecords(f *testing.F) {
	f.Add("l2agent-format=1,l2agent-owner-1=qos,l2agent-owner-01=log,l2agent-owner-2=qos")
	f.Fuzz(func(t *testing.T, text string) {
		testlab.BoundAllocations(t, len(text))
		ids := map[string]string{}
		for pair := range strings.SplitSeq(text, ",") {
			key, value, _ := strings.Cut(pair, "=")
			ids[key] = value
		}
		first, again := cookie.Records{}, cookie.Records{}
		if first.Read(ids) != nil {
			return
		}
		if err := again.Read(first.ExternalIDs()); err != nil || !maps.Equal(first, again) {
			t.Errorf("%v came back as %v, %v", first, again, err)
		}
	})
}
