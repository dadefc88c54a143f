package oslo

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzTransportURL(f *testing.F) {
	f.Add("rabbit://lab:s3cret@%2C@a.example:5671,lab:x@[2001:db8::1]/vhost?ssl=1")
	f.Fuzz(func(t *testing.T, url string) {
		testlab.BoundAllocations(t, len(url))
		if brokers, vhost, err := parseURL(url); err == nil && (len(brokers) == 0 || vhost == "") {
			t.Errorf("got %d brokers, and the vhost %q", len(brokers), vhost)
		}
	})
}
