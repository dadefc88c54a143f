package staticflows

import (
	"testing"

	"github.com/l2agent/l2agent/extensions"
)

func TestEntriesThatTheBridgeCompletesAreOne(t *testing.T) {
	const short, long = "icmp6,icmp_type=136,nd_target=2001:db8::1", "icmp6,icmp_type=136,icmp_code=0,nd_target=2001:db8::1"
	taken := identities{}
	for i, c := range []struct {
		text         string
		isNew, fails bool
	}{
		{short + ",actions=drop", true, false},
		{long + ",actions=drop", false, false},
		{long + ",actions=output:1", false, true},
	} {
		_, isNew, err := taken.admit(&entry{line: i + 1, bridge: "br-int", text: c.text}, extensions.Host{IntegrationBridge: "br-int"})
		if isNew != c.isNew || (err != nil) != c.fails {
			t.Errorf("%s: it is new: %t; the error is %v", c.text, isNew, err)
		}
	}
}
