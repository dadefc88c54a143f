package dvr_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/agent/internal/flows/dvr"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

var (
	host, peer = resource.MAC{0xfa, 0x16, 0x3f, 0, 0, 1}, resource.MAC{0xfa, 0x16, 0x3f, 0, 0, 2}
	virtual    = resource.AddressPair{MAC: resource.MAC{0, 0, 0x5e, 0, 1, 7}, Prefix: netip.MustParsePrefix("203.0.113.99/32")}
	// segments is indexed by local VLAN.
	segments = []resource.Segment{1: {Type: resource.VXLAN, ID: 100}, {Type: resource.VLAN, ID: 210}, {Type: resource.Flat}, {Type: resource.Local}}
)

func newPlanner() *dvr.Planner {
	return dvr.New(dvr.Options{Uplink: func(s resource.Segment) flow.OFPort {
		if s.Type.Tunneled() {
			return 1
		}
		return 2
	}})
}

// port has a subnet for each /24 or /120.
func port(n byte, vlan flow.VLAN, owner string, addrs ...string) pipeline.Port {
	p := pipeline.Port{OFPort: flow.OFPort(n), LocalVLAN: vlan, Port: resource.Port{
		ID: fmt.Sprint("p", n), Segment: segments[vlan], MAC: resource.MAC{0xfa, 0x16, 0x3e, 0, 0, n}, DeviceOwner: owner, PortSecurity: true,
	}}
	for _, text := range addrs {
		addr := netip.MustParseAddr(text)
		p.FixedIPs = append(p.FixedIPs, resource.FixedIP{Addr: addr, SubnetID: netip.PrefixFrom(addr, addr.BitLen()-8).Masked().String()})
	}
	return p
}

func holding(p pipeline.Port, pair resource.AddressPair) pipeline.Port {
	p.AllowedAddressPairs = []resource.AddressPair{pair}
	return p
}

var ports = []pipeline.Port{
	port(10, 1, pipeline.DistributedRouter, "203.0.113.1"),
	port(11, 1, pipeline.DistributedRouter, "2001:db8::1"),
	port(12, 1, pipeline.DistributedRouter, "203.0.113.254"),
	holding(port(13, 1, "compute:nova", "203.0.113.13", "2001:db8::13"), virtual),
	holding(port(14, 1, "trunk:subport", "203.0.113.14"), virtual),
	port(15, 1, "compute:nova", "198.51.100.15"),
	port(16, 1, "network:router_gateway", "203.0.113.16"),
	port(20, 2, pipeline.DistributedRouter, "203.0.113.1"),
	port(21, 2, "network:dhcp", "203.0.113.21"),
	port(30, 3, "network:router_centralized_snat", "203.0.113.30"),
	port(40, 4, pipeline.DistributedRouter, "203.0.113.1"),
	port(41, 4, "compute:nova", "203.0.113.41"),
}

func lines(t *testing.T, flows ...[]flow.Flow) string {
	var all []string
	for _, f := range slices.Concat(flows...) {
		if err := f.Validate(); err != nil {
			t.Errorf("%s: %v", f, err)
		}
		all = append(all, f.String()+"\n")
	}
	slices.Sort(all)
	return strings.Join(all, "")
}

// scopes holds the flows of each port that has any.
type scopes map[string]string

func (s scopes) apply(t *testing.T, pl *dvr.Planner) scopes {
	for _, u := range pl.Updates(host) {
		delete(s, u.Scope.ID)
		if len(u.Flows) > 0 {
			s[u.Scope.ID] = lines(t, u.Flows)
		}
	}
	return s
}

func plan(t *testing.T, ports []pipeline.Port) scopes {
	pl := newPlanner()
	for _, p := range ports {
		pl.SetPort(p)
	}
	return scopes{}.apply(t, pl)
}

// TestPipeline makes a change to the pipeline show as a diff. UPDATE=1 accepts it.
func TestPipeline(t *testing.T) {
	tunnel, physical := dvr.Link{Role: pipeline.Tunnel, Port: 1}, dvr.Link{Role: pipeline.Physical, Port: 2}
	got := "# br-tun\n" + lines(t, dvr.OuterBase(tunnel), dvr.OuterPeer(peer, tunnel), dvr.OuterRouter(ports[0], host), dvr.OuterRouter(ports[1], host)) +
		"# physical\n" + lines(t, dvr.OuterBase(physical), dvr.OuterPeer(peer, physical), dvr.OuterRouter(ports[7], host)) +
		"# br-int\n" + lines(t, dvr.IntegrationBase(), dvr.IntegrationPeer(peer, []dvr.Link{tunnel, physical}))
	planned := plan(t, ports)
	for _, p := range ports {
		got += fmt.Sprintf("# %s, %s on %s\n%s", p.ID, p.DeviceOwner, p.Segment.Type, planned[p.ID])
	}
	golden(t, "testdata/pipeline.flows", got)
}

func golden(t *testing.T, path, got string) {
	if os.Getenv("UPDATE") != "" && os.WriteFile(path, []byte(got), 0o600) != nil {
		t.Fatalf("cannot write %s", path)
	}
	if want, err := os.ReadFile(path); err != nil || got != string(want) {
		t.Errorf("%v\n%s", err, cmp.Diff(string(want), got))
	}
}

func TestOrderDoesNotMatter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Some ports have a second form, to change into.
	forms := append(slices.Clone(ports), port(13, 2, "compute:nova", "203.0.113.13"), port(10, 1, "network:router_interface", "203.0.113.1"),
		port(31, 3, pipeline.DistributedRouter, "203.0.113.1"), holding(port(14, 1, "compute:nova", "203.0.113.14"), resource.AddressPair{MAC: ports[3].MAC}))
	pl, installed, present := newPlanner(), scopes{}, map[string]pipeline.Port{}
	for step := range 500 {
		for range 1 + random.IntN(3) {
			if p := forms[random.IntN(len(forms))]; random.IntN(3) == 0 {
				pl.RemovePort(p.ID)
				delete(present, p.ID)
			} else {
				pl.SetPort(p)
				present[p.ID] = p
			}
		}
		if diff := cmp.Diff(plan(t, slices.Collect(maps.Values(present))), installed.apply(t, pl)); diff != "" {
			t.Fatalf("step %d:\n%s", step, diff)
		}
	}
}

func TestAChangeTouchesOnlyWhatDependsOnIt(t *testing.T) {
	pl := newPlanner()
	for _, p := range ports {
		pl.SetPort(p)
	}
	pl.Updates(host)
	for _, try := range []struct {
		port pipeline.Port
		want []string
	}{
		{port(17, 1, "compute:nova", "203.0.113.17"), []string{"p17"}},
		{port(18, 1, "compute:nova", "198.51.100.18"), nil},
		{ports[7], []string{"p20", "p21"}},
	} {
		pl.SetPort(try.port)
		var got []string
		for _, u := range pl.Updates(host) {
			got = append(got, u.Scope.ID)
		}
		if !slices.Equal(got, try.want) {
			t.Errorf("%s changes %q, want %q", try.port.ID, got, try.want)
		}
	}
}
