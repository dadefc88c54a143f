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
	remotes   = &forwarding.Remotes{
		Flood: []flow.OFPort{2, 3}, Unicast: map[resource.MAC]flow.OFPort{remoteMAC: 3},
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
	add("br-tun", forwarding.TunnelBase(1, true), []flow.Flow{forwarding.FromPeer(resource.VXLAN, 2)},
		forwarding.FromTunnels(vxlan, 1, 50000), forwarding.ToTunnels(vxlan, remotes))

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
	got := forwarding.RecoverRemotes(append(forwarding.TunnelBase(1, true), forwarding.ToTunnels(vxlan, remotes)...))
	if diff := cmp.Diff(map[flow.VLAN]*forwarding.Remotes{3: remotes}, got, cmpopts.EquateComparable(netip.Addr{})); diff != "" {
		t.Error(diff)
	}
}
