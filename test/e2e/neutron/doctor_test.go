package neutron_test

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// cause is one of an outage, which a test plants.
type cause struct {
	// finding starts with its severity.
	finding     string
	plant, mend func()
	// cuts is a guest of the next host that its neighbour here then cannot reach, if there is one.
	cuts *guestPair
	// trace is part of the verdict that agentctl then gives for them, if it can know.
	trace string
}

type guestPair struct{ near, far *cloudlab.Guest }

func ask(h *agentlab.Compute, args ...string) (out string, code int) {
	out, errs, code := agentlab.Agentctl(h.Dir+"/"+control.SocketName, args...)
	return out + errs, code
}

// findings also holds the exit code to them.
func findings(t *testing.T, h *agentlab.Compute) (all []string) {
	t.Helper()
	out, code := ask(h, "doctor", "--json")
	var d control.Diagnosis
	testlab.Check(t, json.Unmarshal([]byte(out), &d))
	wantCode := 0
	for _, f := range d.Findings {
		all = append(all, f.Severity+": "+f.Cause)
		if f.Severity == control.Fault {
			wantCode = 4
		}
	}
	if code != wantCode {
		t.Errorf("exit code %d for %s", code, out)
	}
	return append(all, d.Unchecked...)
}

func awaitHealthy(t *testing.T, h *agentlab.Compute) {
	t.Helper()
	testlab.Await(t, testlab.Patience, "no finding", func() []string { return findings(t, h) }, func(all []string) bool { return len(all) == 0 })
}

// isWatched reports whether the agent should find a fault by itself: it takes no probe, and shows in no other way.
func isWatched(finding string) bool {
	return strings.HasPrefix(finding, "fault") && !regexp.MustCompile("tunnel peer|is DOWN|does not answer").MatchString(finding)
}

func (o cause) check(t *testing.T, h *agentlab.Compute) {
	t.Helper()
	t.Log(o.finding)
	o.plant()
	testlab.Await(t, testlab.Patience, o.finding, func() []string { return findings(t, h) }, func(all []string) bool {
		return slices.ContainsFunc(all, func(f string) bool { return strings.HasPrefix(f, o.finding) })
	})
	if isWatched(o.finding) {
		h.AwaitProblem(strings.TrimPrefix(o.finding, "fault: "))
	}
	if o.cuts != nil {
		testlab.Eventually(t, "pings to fail", func() bool { return !o.cuts.near.Ping(o.cuts.far.IP) })
	}
	if o.trace != "" {
		if out, code := ask(h, "trace", "--from", o.cuts.near.PortID, "--to", o.cuts.far.IP.String()); code != 4 || !strings.Contains(out, o.trace) {
			t.Errorf("trace exits with %d, and should say %q:\n%s", code, o.trace, out)
		}
	}
	o.mend()
	awaitHealthy(t, h)
	h.AwaitReady()
	if o.cuts != nil {
		o.cuts.near.AwaitPing(o.cuts.far.IP)
	}
}

func TestDoctorNamesEachPlantedCause(t *testing.T) {
	needLongRun(t)
	l := agentlab.Cloud(t)
	config := cloudlab.AgentConfig{Firewall: "openvswitch", TunnelTypes: []string{"vxlan"}, L2Population: true}
	h, next := agentlab.AddCompute(l, config), agentlab.AddCompute(l, config)
	h.StartOurs()
	next.StartOurs()
	overlay := l.Controller.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/25")
	lan := l.Controller.AddNetwork(cloudlab.Network{Type: "vlan"}, "203.0.113.128/25")
	tunneled := &guestPair{h.BootActive(overlay, cloudlab.Port{Name: "web", DeviceID: "vm-1"}), next.BootActive(overlay, cloudlab.Port{})}
	cabled := &guestPair{h.BootActive(lan, cloudlab.Port{}), next.BootActive(lan, cloudlab.Port{})}
	neighbour := h.BootActive(overlay, cloudlab.Port{})
	// Nova gives a tap its network's MTU.
	h.Run("ip", "link", "set", tunneled.near.Tap, "mtu", "1450")
	h.Run("ip", "link", "set", neighbour.Tap, "mtu", "1450")
	tunneled.near.AwaitPing(tunneled.far.IP)
	cabled.near.AwaitPing(cabled.far.IP)
	awaitHealthy(t, h)

	for _, name := range []string{"web", "vm-1", tunneled.near.IP.String(), tunneled.near.MAC} {
		out, _ := ask(h, "ports", name, "--json")
		var p control.Port
		if err := json.Unmarshal([]byte(out), &p); err != nil || p.ID != tunneled.near.PortID || p.Project != "lab" || p.Link.State != "up" {
			t.Errorf("port %s is %s", name, out)
		}
	}

	// The commands' words are filled in as by Sprintf.
	run := func(n *cloudlab.Node, format string, args ...any) func() {
		return func() {
			for command := range strings.SplitSeq(fmt.Sprintf(format, args...), "; ") {
				words := strings.Fields(command)
				n.Run(words[0], words[1:]...)
			}
		}
	}
	here, fabric := h.Node, l.Fabric
	uplink, underlay, tap := cloudlab.Physnet1, cloudlab.Underlay, tunneled.near.Tap
	uplinkCable, underlayCable := h.Link(uplink).Device, h.Link(underlay).Device
	restoreUplink := run(here, "ovs-vsctl --if-exists del-port bond -- --may-exist add-port br-phys %s", uplink)
	const spare = "ip link add spare up type veth peer name spare-far; "
	smallUnderlay := fmt.Sprintf("fault: the underlay to tunnel peer %s does not carry packets of 1500 bytes", next.TunnelIP)
	var stranger *cloudlab.Guest
	var unplugged cloudlab.Port
	setAdminState := func(up bool) func() {
		return func() { l.Controller.UpdatePort(tunneled.near.PortID, cloudlab.Port{AdminStateUp: &up}) }
	}

	causes := []cause{
		{fmt.Sprintf("fault: uplink %s of br-phys is down", uplink),
			run(here, "ip link set %s down", uplink), run(here, "ip link set %s up", uplink), cabled, "but that link is down"},
		{fmt.Sprintf("fault: uplink %s of br-phys is down", uplink),
			run(fabric, "ip link set %s down", uplinkCable), run(fabric, "ip link set %s up", uplinkCable), cabled, "but that link is down"},
		{"fault: bridge br-phys has no uplink", run(here, "ovs-vsctl del-port %s", uplink), restoreUplink, cabled, "dropped: no uplink of br-phys"},
		{"fault: the switch cannot use uplink gone of br-phys",
			run(here, "ovs-vsctl --no-wait del-port %s -- add-port br-phys gone", uplink), run(here, "ovs-vsctl del-port gone -- add-port br-phys %s", uplink), cabled, "dropped"},
		{fmt.Sprintf("fault: uplink %s of br-phys has MTU 1300, and its networks need 1500", uplink),
			run(here, "ip link set %s mtu 1300", uplink), run(here, "ip link set %s mtu 1600", uplink), nil, ""},
		{"fault: member spare of bond bond on br-phys is down",
			run(here, spare+"ovs-vsctl del-port %s -- add-bond br-phys bond %[1]s spare", uplink), restoreUplink, nil, ""},
		{fmt.Sprintf("fault: member %s of bond bond on br-phys hears no LACP partner", uplink),
			run(here, "ovs-vsctl del-port %s -- add-bond br-phys bond %[1]s spare lacp=active other_config:lacp-time=fast", uplink), restoreUplink, cabled, "dropped"},

		{fmt.Sprintf("fault: no interface has local_ip %s", h.TunnelIP),
			run(here, "ip address del %s/24 dev br-under", h.TunnelIP), run(here, "ip address add %s/24 dev br-under", h.TunnelIP), tunneled, "dropped"},
		{"fault: br-under, which has local_ip", run(here, "ip link set br-under down"), run(here, "ip link set br-under up"), nil, ""},
		{fmt.Sprintf("fault: tunnel peer %s does not answer", next.TunnelIP),
			run(fabric, "ip link set %s nomaster", underlayCable), run(fabric, "ip link set %s master %s", underlayCable, underlay), tunneled, "does not answer a ping"},
		{smallUnderlay, run(fabric, "ip link set %s mtu 1450", underlayCable), run(fabric, "ip link set %s mtu 1600", underlayCable), nil, ""},
		{smallUnderlay, run(here, "ovs-vsctl set Interface br-under mtu_request=1499"), run(here, "ovs-vsctl set Interface br-under mtu_request=1500"), nil, ""},

		{"fault: the link of port " + tunneled.near.PortID, run(here, "ip link set %s down", tap), run(here, "ip link set %s up", tap), tunneled, "so it can send nothing"},
		{"fault: the link of port " + neighbour.PortID,
			run(here, "ip link set %s down", neighbour.Tap), run(here, "ip link set %s up", neighbour.Tap), &guestPair{tunneled.near, neighbour}, "but the link of"},
		{fmt.Sprintf("fault: port %s, on %s, has MTU 1300", tunneled.near.PortID, tap),
			run(here, "ip link set %s mtu 1300", tap), run(here, "ip link set %s mtu 1450", tap), nil, ""},
		{"notice: port " + tunneled.near.PortID + " is DOWN", setAdminState(false), setAdminState(true), tunneled, "is DOWN"},
		{"fault: port unknown-to-neutron is DOWN",
			func() { stranger = h.AddGuest(cloudlab.GuestSpec{PortID: "unknown-to-neutron"}) }, func() { stranger.Unplug() }, nil, ""},
		{"notice: port ",
			func() {
				unplugged = l.Controller.CreatePort(cloudlab.Port{NetworkID: lan.ID, Host: h.Name, DeviceOwner: "compute:nova"})
				h.RestartOurs("")
			},
			func() { l.Controller.Delete("ports", unplugged.ID) }, nil, ""},

		{"fault: a foreign flow on br-int outranks",
			run(here, "ovs-ofctl add-flow br-int priority=900,icmp,actions=drop"), run(here, "ovs-ofctl --strict del-flows br-int table=0,priority=900,icmp"), tunneled, "a foreign flow"},
		{"fault: a foreign flow on br-phys outranks",
			run(here, "ovs-ofctl add-flow br-phys priority=900,actions=drop"), run(here, "ovs-ofctl --strict del-flows br-phys table=0,priority=900"), cabled, "a foreign flow"},
		{"fault: ovs-vswitchd does not answer", h.Switch.Vswitchd.Freeze, h.Switch.Vswitchd.Thaw, nil, ""},
		{"fault: ovsdb-server does not answer", h.Switch.OVSDB.Freeze, h.Switch.OVSDB.Thaw, nil, ""},
	}
	// The kernel's limit is one for all namespaces.
	if testlab.UserspaceDatapath.Present {
		fill := func() {
			tunneled.near.AwaitPing(tunneled.far.IP)
			h.Switch.Appctl("dpctl/ct-set-maxconns", "1")
		}
		causes = append(causes, cause{"fault: conntrack is nearly full", fill, run(here, "ovs-appctl dpctl/ct-set-maxconns 100000"), tunneled, ""})
	} else {
		causes = append(causes, floodOfUpcalls(h, tunneled.near))
	}
	for _, o := range causes {
		o.check(t, h)
	}
}

// floodOfUpcalls keeps ovs-vswitchd from its work for most of the time, while a guest sends what it has no flow for.
func floodOfUpcalls(h *agentlab.Compute, g *cloudlab.Guest) cause {
	ctx, stop := context.WithCancel(context.Background())
	var flooding sync.WaitGroup
	flood := func() {
		stranger := g.Endpoint()
		for ctx.Err() == nil {
			stranger.MAC[5]++
			stranger.MAC[4] += 3
			burst := slices.Repeat([][]byte{testlab.UDP(g.Endpoint(), stranger, 9)}, 3000)
			h.Switch.Vswitchd.Freeze()
			g.Link().Inject(burst...)
			h.Switch.Vswitchd.Thaw()
			h.Settle()
		}
	}
	return cause{"fault: the datapath loses packets", func() { flooding.Go(flood) }, func() { stop(); flooding.Wait() }, nil, ""}
}
