package conntrack

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestConnectionsGoToAnotherZone(t *testing.T) {
	testlab.Need(t, "conntrack")
	node := cloudlab.New(t, cloudlab.Options{}).Fabric
	for _, entry := range []string{
		"-w 4097 -p tcp -s 192.0.2.1 -d 192.0.2.2 --sport 1 --dport 80 --state ESTABLISHED -u SEEN_REPLY,ASSURED",
		"-w 4097 -p udp -s 2001:db8::1 -d 2001:db8::2 --sport 2 --dport 53",
		"-w 4097 -p tcp -s 192.0.2.1 -d 192.0.2.2 --sport 3 --dport 80 --state TIME_WAIT",
		"-w 4098 -p udp -s 192.0.2.1 -d 192.0.2.2 --sport 4 --dport 53",
		"-w 4099 -p udp -s 192.0.2.1 -d 192.0.2.2 --sport 5 --dport 53",
	} {
		node.Run("conntrack", strings.Fields("--create --timeout 600 "+entry)...)
	}
	unlabelled := func(netip.Addr, *[4]uint32) (label [4]uint32) { return label }
	transfers := map[uint16]Transfer{4097: {To: 7, Relabel: unlabelled}, 4098: {}}
	expect := func(count int, parts ...string) {
		t.Helper()
		table := node.Run("conntrack", "--dump", "--family", "ipv4") + "\n" + node.Run("conntrack", "--dump", "--family", "ipv6")
		if got := testlab.CountLines(table, parts...); got != count {
			t.Errorf("%d connections have %q, want %d:\n%s", got, parts, count, table)
		}
	}

	var copied, moved int
	testlab.Check(t, node.Do(func() (err error) {
		copied, err = Kernel{}.Copy(t.Context(), transfers)
		return err
	}))
	expect(2, "zone=7")
	expect(1, "zone=7", "ESTABLISHED src=192.0.2.1 dst=192.0.2.2 sport=1 dport=80", "[ASSURED]")
	expect(1, "zone=7", "src=2001:db8::1 dst=2001:db8::2 sport=2 dport=53 [UNREPLIED]")
	expect(5, "zone=409")

	testlab.Check(t, node.Do(func() (err error) {
		moved, err = Kernel{}.Move(t.Context(), transfers)
		return err
	}))
	expect(2, "zone=7")
	expect(1, "zone=409")
	expect(1, "zone=4099")
	if copied != 2 || moved != 0 {
		t.Errorf("the copy has added %d and the move %d, want 2 and 0", copied, moved)
	}
}
