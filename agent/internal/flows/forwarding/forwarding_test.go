package forwarding_test

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/rpc/resource"
)

var (
	vlan      = forwarding.Network{Segment: resource.Segment{Type: resource.VLAN, ID: 210}, LocalVLAN: 1}
	flat      = forwarding.Network{Segment: resource.Segment{Type: resource.Flat}, LocalVLAN: 2}
	vxlan     = forwarding.Network{Segment: resource.Segment{Type: resource.VXLAN, ID: 100}, LocalVLAN: 3}
	remoteMAC = resource.MAC{0xfa, 0x16, 0x3e, 0, 0, 2}
	tunnel    = forwarding.Tunnel{Type: resource.VXLAN, Port: 2, LocalIP: netip.MustParseAddr("192.0.2.1")}
	peers     = []netip.Addr{netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")}
	remotes   = &forwarding.Remotes{
		Flood: peers, Unicast: map[resource.MAC]netip.Addr{remoteMAC: peers[1]},
		ARP: map[netip.Addr]resource.MAC{netip.MustParseAddr("203.0.113.2"): remoteMAC},
	}
)

// TestPipeline makes a change to the pipeline show as a diff. UPDATE=1 accepts it.
func TestPipeline(t *testing.T) {
	var got strings.Builder
	add := func(bridge string, flows ...[]flow.Flow) {
		var lines []string
		for _, f := range slices.Concat(flows...) {
			if err := f.Validate(); err != nil {
				t.Errorf("%s: %v", f, err)
			}
			lines = append(lines, f.String())
		}
		slices.Sort(lines)
		got.WriteString("# " + bridge + "\n" + strings.Join(lines, "\n") + "\n")
	}
	add("br-int", forwarding.IntegrationBase(1, []flow.OFPort{2}), []flow.Flow{forwarding.FromPhysical(vlan, 2), forwarding.FromPhysical(flat, 2)})
	add("physical", forwarding.PhysicalBase(5), []flow.Flow{forwarding.ToPhysical(vlan, 5, 0), forwarding.ToPhysical(flat, 5, 0)})
	add("br-tun", forwarding.TunnelBase(1, true), forwarding.TunnelEntries([]forwarding.Tunnel{tunnel}), []flow.Flow{forwarding.FromPeer(tunnel, peers[0])},
		forwarding.FromTunnels(vxlan, tunnel, 1, 50000), forwarding.ToTunnels(vxlan, tunnel, remotes), forwarding.ToAllPeers(tunnel, peers))

	const golden = "testdata/pipeline.flows"
	if os.Getenv("UPDATE") != "" {
		if err := os.WriteFile(golden, []byte(got.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if diff := cmp.Diff(string(want), got.String()); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestRemotesAreRecoveredFromTheirFlows(t *testing.T) {
	many, mesh := forwarding.NewRemotes(), forwarding.NewRemotes()
	for peer := netip.MustParseAddr("2001:db8::2"); len(many.Flood) < 4000; peer = peer.Next() {
		many.Flood = append(many.Flood, peer)
	}
	mesh.Mesh = true
	for _, want := range []*forwarding.Remotes{remotes, many, mesh} {
		got := forwarding.RecoverRemotes(append(forwarding.TunnelBase(1, true), forwarding.ToTunnels(vxlan, tunnel, want)...), nil)
		if diff := cmp.Diff(map[flow.VLAN]*forwarding.Remotes{3: want}, got, cmpopts.EquateComparable(netip.Addr{})); diff != "" {
			t.Error(diff)
		}
	}
}
