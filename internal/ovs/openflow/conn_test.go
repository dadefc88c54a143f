package openflow

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

func TestAgainstSwitch(t *testing.T) {
	sw, ctx, events := testlab.StartSwitch(t), t.Context(), make(chan EventKind, 16)
	sw.AddBridge("br0")
	c, err := Dial(ctx, sw.MgmtSocket("br0"), Handlers{FlowEvent: func(e FlowEvent) { events <- e.Kind }})
	must(t, err)
	defer c.Close()
	expect := func(want int) {
		t.Helper()
		n := 0
		must(t, c.Dump(ctx, Filter{OneTable: true, Table: 1}, func(Flow) { n++ }))
		if n != want {
			t.Fatalf("%d flows, want %d", n, want)
		}
	}
	must(t, c.Monitor(ctx))
	mods := make([]FlowMod, 10000)
	for i := range mods {
		mods[i] = FlowMod{Table: 1, Match: string(be.AppendUint32([]byte{0, 1, 0, 4}, uint32(i)))}
	}
	// A backward goto is refused on adding, a missing meter on committing.
	for _, bad := range []string{"\x00\x01\x00\x08\x00\x00\x00\x00", "\x00\x06\x00\x08\x00\x00\x00\x09"} {
		broken := slices.Clone(mods)
		broken[7].Instructions = bad
		err := c.Commit(ctx, broken)
		if r, ok := errors.AsType[*RejectedError](err); !ok || r.Rejections[0].Index != 7 {
			t.Fatalf("got %v, want mod 7 refused", err)
		}
		expect(0)
	}
	must(t, c.Commit(ctx, mods))
	expect(len(mods))

	sw.Ofctl("add-flow", "br0", "table=2,actions=drop")
	sw.Ofctl("mod-flows", "br0", "table=2,actions=normal")
	sw.Ofctl("del-flows", "br0", "table=2")
	sw.Ofctl("add-flow", "br0", "table=2,hard_timeout=1,actions=drop")
	testlab.Eventually(t, "five events", func() bool { return len(events) >= 5 })
	for _, want := range []EventKind{Added, Modified, Removed, Added, Expired} {
		if got := <-events; got != want {
			t.Fatalf("event %d, want %d", got, want)
		}
	}

	sw.Plug("br0", "p", "p", "fa:16:3e:00:00:01")
	sw.Ofctl("add-flow", "br0", "ip,actions=ct(commit,zone=5),ct(commit,zone=6)")
	for _, ends := range []string{"src=192.0.2.1,dst=192.0.2.2", "src=192.0.2.3,dst=192.0.2.1", "src=192.0.2.4,dst=192.0.2.5"} {
		sw.Appctl("netdev-dummy/receive", "p", "eth(src=fa:16:3e:00:00:01,dst=fa:16:3e:00:00:02),eth_type(0x0800),ipv4("+
			ends+",proto=17,tos=0,ttl=9,frag=no),udp(src=1,dst=2)")
	}
	tracked := func(n int) {
		testlab.Eventually(t, "tracked connections", func() bool { return strings.Count(sw.Appctl("dpctl/dump-conntrack"), "zone=") == n })
	}
	tracked(6)
	must(t, c.FlushConnections(ctx, 5, netip.MustParseAddr("192.0.2.1")))
	tracked(4)
	must(t, c.FlushZone(ctx, 5))
	tracked(3)

	sw.Vswitchd.Freeze()
	short, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	err = c.Commit(short, append([]FlowMod{{Command: Delete, Table: AllTables}}, mods[1:]...))
	sw.Vswitchd.Thaw()
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("commit to a frozen switch: %v", err)
	}
	expect(len(mods))

	sw.AddBridge("old")
	sw.Vsctl("set", "bridge", "old", "protocols=OpenFlow13,OpenFlow15")
	if _, err := Dial(ctx, sw.MgmtSocket("old"), Handlers{}); !errors.Is(err, ErrVersion) {
		t.Fatalf("dial without 1.4: %v", err)
	}
}
