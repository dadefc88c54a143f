package hybrid

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// hostRules are the host's own, and neutronRules have the shape of the Python agent's for one port.
const (
	hostRules = `*filter
:FORWARD DROP [0:0]
:operator - [0:0]
-A FORWARD -j operator
-A operator -p tcp -m tcp --dport 25 -j DROP
COMMIT
`
	neutronRules = `*filter
:neutron-openvswi-FORWARD - [0:0]
:neutron-openvswi-INPUT - [0:0]
:neutron-openvswi-i0a1b2c3d-4 - [0:0]
:neutron-openvswi-o0a1b2c3d-4 - [0:0]
:neutron-openvswi-sg-chain - [0:0]
:neutron-openvswi-sg-fallback - [0:0]
-I FORWARD 1 -j neutron-openvswi-FORWARD
-A neutron-openvswi-FORWARD -m physdev --physdev-in tap0a1b2c3d-4e --physdev-is-bridged -m comment --comment "In." -j neutron-openvswi-sg-chain
-A neutron-openvswi-INPUT -m physdev --physdev-in tap0a1b2c3d-4e --physdev-is-bridged -j neutron-openvswi-o0a1b2c3d-4
-A neutron-openvswi-i0a1b2c3d-4 -j neutron-openvswi-sg-fallback
-A neutron-openvswi-sg-chain -m physdev --physdev-out tap0a1b2c3d-4e --physdev-is-bridged -j neutron-openvswi-i0a1b2c3d-4
-A neutron-openvswi-sg-fallback -j DROP
COMMIT
*raw
:neutron-openvswi-PREROUTING - [0:0]
-I PREROUTING 1 -j neutron-openvswi-PREROUTING
-A neutron-openvswi-PREROUTING -m physdev --physdev-in tap0a1b2c3d-4e -m comment --comment "Zone." -j CT --zone 4097
COMMIT
*nat
:neutron-openvswi-PREROUTING - [0:0]
-A neutron-openvswi-PREROUTING -m physdev --physdev-in tap0a1b2c3d-4e -j ACCEPT
COMMIT
`
)

var replaced = []string{
	"-A FORWARD -j neutron-openvswi-FORWARD",
	"-A FORWARD -j operator",
	"-A INPUT -j neutron-openvswi-INPUT",
	"-A PREROUTING -j neutron-openvswi-PREROUTING",
	"-A neutron-openvswi-FORWARD " + dropRule,
	"-A neutron-openvswi-FORWARD " + acceptRule,
	"-A neutron-openvswi-INPUT " + dropRule,
	"-A neutron-openvswi-PREROUTING " + untrackRule,
	"-A operator -p tcp -m tcp --dport 25 -j DROP",
}

// inNamespace runs a test in a network namespace of its own. The programs that it starts are there too.
func inNamespace(t *testing.T, test func(context.Context)) {
	testlab.Need(t, "iptables-nft-save", "iptables-legacy-save")
	testlab.Check(t, cloudlab.New(t, cloudlab.Options{}).Fabric.Do(func() error {
		test(t.Context())
		return nil
	}))
}

func listRules(t *testing.T, b backEnd) (rules []string) {
	saved, err := run(t.Context(), "", string(b)+"-save")
	testlab.Check(t, err)
	for line := range strings.Lines(saved) {
		if strings.HasPrefix(line, "-A") {
			rules = append(rules, strings.TrimSpace(line))
		}
	}
	slices.Sort(rules)
	return rules
}

func replace(t *testing.T) *Rules {
	log, _ := logtest.NewNullLogger()
	before, err := Read(t.Context())
	testlab.Check(t, err)
	testlab.Check(t, before.Replace(t.Context(), nil, log.WithContext(t.Context())))
	return before
}

func TestNeutronsRulesGoFromTheBackEndThatHasThem(t *testing.T) {
	for used, other := range map[backEnd]backEnd{"iptables-nft": "iptables-legacy", "iptables-legacy": "iptables-nft"} {
		inNamespace(t, func(ctx context.Context) {
			testlab.Check(t, used.write(ctx, hostRules+neutronRules))
			if found := replace(t); found.FilteredPorts() != 1 || found.zones["tap0a1b2c3d-4e"] != 4097 {
				t.Errorf("%s: found %v in zones %v", used, found.filtered, found.zones)
			}
			if diff := cmp.Diff(replaced, listRules(t, used)); diff != "" {
				t.Errorf("%s:\n%s", used, diff)
			}
			if rules := listRules(t, other); len(rules) > 0 {
				t.Errorf("%s has got %q", other, rules)
			}
			if again := replace(t); !again.Settled() {
				t.Errorf("%s: more is to be done: %v", used, again.unsettled)
			}
		})
	}
}

func TestAFreshHostAcceptsWhatCrossesTheBridges(t *testing.T) {
	inNamespace(t, func(ctx context.Context) {
		testlab.Check(t, backEnd("iptables").write(ctx, hostRules))
		replace(t)
		if diff := cmp.Diff(replaced, listRules(t, "iptables")); diff != "" {
			t.Error(diff)
		}
	})
}

func TestAChainThatTheHostUsesStays(t *testing.T) {
	const jump = "-A operator -j neutron-openvswi-sg-fallback"
	inNamespace(t, func(ctx context.Context) {
		testlab.Check(t, backEnd("iptables").write(ctx, hostRules+neutronRules+"*filter\n"+jump+"\nCOMMIT\n"))
		replace(t)
		rules := listRules(t, "iptables")
		for _, want := range append(replaced, jump, "-A neutron-openvswi-sg-fallback -j DROP") {
			if !slices.Contains(rules, want) {
				t.Errorf("%q is not among %q", want, rules)
			}
		}
		if left := replace(t).FilteredPorts(); left > 0 {
			t.Errorf("Neutron's rules still filter %d ports", left)
		}
	})
}
