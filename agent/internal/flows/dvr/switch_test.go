package dvr_test

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/internal/flows/dvr"
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// TestEachFamilyWaitsForItsRouter sends another host's routed frames into a real br-int, on a flat network.
func TestEachFamilyWaitsForItsRouter(t *testing.T) {
	router4, router6 := port(10, 3, pipeline.DistributedRouter, "203.0.113.1"), port(11, 3, pipeline.DistributedRouter, "2001:db8::1")
	guest := holding(port(13, 3, "compute:nova", "203.0.113.13", "2001:db8::13"), virtual)
	other := holding(port(14, 3, "compute:nova", "203.0.113.14"), virtual)
	snat := port(15, 3, "network:router_centralized_snat", "203.0.113.15")
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br-int")
	sw.Plug("br-int", "patch", "", "", "ofport_request=2")
	for _, p := range []pipeline.Port{guest, other, snat} {
		sw.Plug("br-int", p.ID, "", "", fmt.Sprint("ofport_request=", p.OFPort))
	}
	receivers := switching.New(switching.Options{
		Filters: func(pipeline.Port) bool { return false },
		Uplink:  func(resource.Segment) flow.OFPort { return 2 },
	})
	switched := slices.Concat(receivers.Base(nil), receivers.SetPort(guest), receivers.SetPort(other), receivers.SetPort(snat))
	for _, u := range receivers.Updates() {
		switched = append(switched, u.Flows...)
	}
	install := func(routers ...pipeline.Port) {
		base := lines(t, dvr.IntegrationBase(), dvr.IntegrationPeer(peer, []dvr.Link{{Role: pipeline.Physical, Port: 2}}), switched)
		planned := slices.Collect(maps.Values(plan(t, append(routers, guest, other, snat))))
		if err := os.WriteFile(sw.Path("flows"), []byte(base+strings.Join(planned, "")), 0o600); err != nil {
			t.Fatal(err)
		}
		sw.Ofctl("-O", "OpenFlow14", "replace-flows", "br-int", sw.Path("flows"))
	}
	// expect checks who gets a frame, and from which source.
	expect := func(mac resource.MAC, addr netip.Addr, want map[string]resource.MAC) {
		t.Helper()
		sw.Send("patch", testlab.TCP(testlab.Endpoint{MAC: peer, IP: addr.Next()}, testlab.Endpoint{MAC: mac, IP: addr}, 80))
		got := map[string]resource.MAC{}
		for _, id := range []string{guest.ID, other.ID, snat.ID} {
			for _, frame := range sw.Received(id) {
				got[id] = resource.MAC(frame[6:12])
			}
		}
		if !maps.Equal(got, want) {
			t.Errorf("to %s: %v, want %v", addr, got, want)
		}
	}
	v4, v6 := guest.FixedIPs[0].Addr, guest.FixedIPs[1].Addr

	install(router6)
	expect(guest.MAC, v4, nil)
	expect(guest.MAC, v6, map[string]resource.MAC{guest.ID: router6.MAC})
	expect(snat.MAC, v4, map[string]resource.MAC{snat.ID: peer})

	install(router4, router6)
	expect(guest.MAC, v4, map[string]resource.MAC{guest.ID: router4.MAC})
	expect(guest.MAC, v6, map[string]resource.MAC{guest.ID: router6.MAC})
	expect(snat.MAC, v4, map[string]resource.MAC{snat.ID: router4.MAC})
	expect(virtual.MAC, virtual.Prefix.Addr(), map[string]resource.MAC{guest.ID: router4.MAC, other.ID: router4.MAC})
}
