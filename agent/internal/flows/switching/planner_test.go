package switching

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

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const uplink = 9

var virtual = resource.AddressPair{MAC: resource.MAC{0, 0, 0x5e, 0, 1, 7}, Prefix: netip.MustParsePrefix("203.0.113.99/32")}

func newPlanner() *Planner {
	return New(Options{
		MACLimit: 50000,
		Filters:  func(pipeline.Port) bool { return false },
		Uplink:   func(resource.Segment) flow.OFPort { return uplink },
	})
}

// ports returns one of each kind.
func ports(vlan flow.VLAN) []pipeline.Port {
	var all []pipeline.Port
	for i, name := range []string{"guest", "holder", "open", "router"} {
		all = append(all, pipeline.Port{OFPort: flow.OFPort(i + 1), LocalVLAN: vlan, Port: resource.Port{
			ID: name, NetworkID: fmt.Sprint("net", vlan), Segment: resource.Segment{Type: resource.VLAN, ID: 200 + uint32(vlan)},
			MAC: resource.MAC{0xfa, 0x16, 0x3e, 0, 0, byte(i + 1)}, PortSecurity: name != "open",
		}})
	}
	all[1].AllowedAddressPairs = []resource.AddressPair{virtual}
	all[3].DeviceOwner = "network:ha_router_replicated_interface"
	return all
}

// scopes holds the text of the flows in each scope.
type scopes map[cookie.Scope]string

func (s scopes) set(t *testing.T, updates ...pipeline.Update) {
	for _, u := range updates {
		var lines []string
		for _, f := range u.Flows {
			if err := f.Validate(); err != nil {
				t.Errorf("%s: %v", f, err)
			}
			lines = append(lines, f.String()+"\n")
		}
		delete(s, u.Scope)
		if len(lines) > 0 {
			s[u.Scope] = strings.Join(slices.Sorted(slices.Values(lines)), "")
		}
	}
}

func plan(t *testing.T, pl *Planner, ports []pipeline.Port) scopes {
	s := scopes{}
	for _, p := range ports {
		s.set(t, pipeline.Update{Scope: PortScope(p.ID), Flows: append(pl.SetPort(p), pl.LearningFlows(p)...)})
	}
	s.set(t, pl.Updates()...)
	return s
}

// TestPipeline makes a change to the pipeline show as a diff. UPDATE=1 accepts it.
func TestPipeline(t *testing.T) {
	const golden = "testdata/host.flows"
	pl := newPlanner()
	pl.SetOperatorPort("mine", OperatorPort{OFPort: 8, Tag: 100})
	s := plan(t, pl, ports(1))
	s.set(t, pipeline.Update{Scope: BaseScope, Flows: pl.Base([]flow.OFPort{uplink})})
	var sections []string
	for scope, flows := range s {
		sections = append(sections, strings.Join(strings.Fields(fmt.Sprint("# ", scope.Kind, " ", scope.ID, " ", scope.Part)), " ")+"\n"+flows)
	}
	got := strings.Join(slices.Sorted(slices.Values(sections)), "\n")
	if os.Getenv("UPDATE") != "" {
		if err := os.WriteFile(golden, []byte(got), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if diff := cmp.Diff(string(want), got); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestIncrementalEqualsAfresh(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	forms := append(ports(1), ports(2)...)
	pl, installed, present := newPlanner(), scopes{}, map[string]pipeline.Port{}
	for step := range 300 {
		for range 1 + random.IntN(4) {
			p := forms[random.IntN(len(forms))]
			if random.IntN(2) == 0 {
				pl.RemovePort(p.ID)
				delete(installed, PortScope(p.ID))
				delete(present, p.ID)
			} else {
				installed.set(t, pipeline.Update{Scope: PortScope(p.ID), Flows: append(pl.SetPort(p), pl.LearningFlows(p)...)})
				present[p.ID] = p
			}
		}
		installed.set(t, pl.Updates()...)
		if diff := cmp.Diff(plan(t, newPlanner(), slices.Collect(maps.Values(present))), installed); diff != "" {
			t.Fatalf("step %d (-afresh +incremental):\n%s", step, diff)
		}
	}
}
