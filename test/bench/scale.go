package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

// growth is how many times the large cloud is the small one, in everything.
const growth = 10

// cloudSize describes a host's view of a cloud. Each network has its own group, and an equal share of
// the local ports.
type cloudSize struct{ ports, networks, hosts int }

// remotePorts is how many ports each network has elsewhere, all on different hosts.
const remotePorts = 20

const localTunnelIP = "198.19.255.254"

// farHosts starts a network file with this host and that many others.
func farHosts(count int) string {
	var hosts strings.Builder
	fmt.Fprintf(&hosts, "hosts:\n  - {name: %s, tunnel_ip: %s}\n", testlab.HostName, localTunnelIP)
	for h := range count {
		fmt.Fprintf(&hosts, "  - {name: far%d, tunnel_ip: 198.19.%d.%d}\n", h, h/250, 1+h%250)
	}
	return hosts.String()
}

func (s cloudSize) describe() string {
	var networks, groups, ports strings.Builder
	addPort := func(p port, network int, hostName string) {
		fmt.Fprintf(&ports, "  - {id: %s, network_id: net%d, host: %s, mac_address: %q, fixed_ips: [%s], security_groups: [group%[2]d]}\n",
			p.name(), network, hostName, p.mac(), p.ip())
	}
	for p := range s.ports {
		addPort(port(p), p%s.networks, testlab.HostName)
	}
	for n := range s.networks {
		fmt.Fprintf(&networks, "  - {id: net%d, network_type: vxlan, segmentation_id: %d}\n", n, 1+n)
		fmt.Fprintf(&groups, "  - {id: group%d, rules: [{direction: egress}, {direction: ingress, remote_group_id: group%[1]d}, "+
			"{direction: ingress, protocol: tcp, port_range_min: 22, port_range_max: 22}]}\n", n)
		for r := n * remotePorts; r < (n+1)*remotePorts; r++ {
			addPort(port(s.ports+r), n, fmt.Sprint("far", r%s.hosts))
		}
	}
	return farHosts(s.hosts) + "networks:\n" + networks.String() + "security_groups:\n" + groups.String() + "ports:\n" + ports.String()
}

// scaleHost holds a host's samples of each figure.
type scaleHost struct {
	cloudSize
	cold, coldCPU, coldSwitch, restart, restartCPU []time.Duration
	// plug, write and list are the switch's own times, with no agent.
	plug, write, list []time.Duration
	flows, peakMB     int
}

func scale(b *bench) {
	small := &scaleHost{cloudSize: cloudSize{ports: 200, networks: 50, hosts: 100}}
	large := &scaleHost{cloudSize: cloudSize{small.ports * growth, small.networks * growth, small.hosts * growth}}
	for round := range min(b.rounds, 3) {
		inTurn(round, func() { small.measure(b) }, func() { large.measure(b) })
	}
	compare := func(what, ours, peer string, times float64, judged bool) {
		r := row{what: "2,000 ports, 500 networks, 1,000 hosts: " + what, ours: fmt.Sprintf("%s, %.1f×", ours, times), peer: "a tenth of each: " + peer}
		if judged {
			r.target = fmt.Sprintf("at most %d×", growth)
			r.met = times <= growth
		}
		b.report(r)
	}
	timed := func(what string, large, small []time.Duration, judged bool) {
		compare(what, short(median(large)), short(median(small)), ratio(median(large), median(small)), judged)
	}
	compare("flows", fmt.Sprint(large.flows), fmt.Sprint(small.flows), float64(large.flows)/float64(small.flows), false)
	timed("first start, wall time", large.cold, small.cold, true)
	timed("first start, agent's CPU", large.coldCPU, small.coldCPU, true)
	timed("first start, switch's CPU", large.coldSwitch, small.coldSwitch, false)
	timed("restart, wall time", large.restart, small.restart, true)
	timed("restart, agent's CPU", large.restartCPU, small.restartCPU, true)
	timed("no agent, ovs-vsctl plugs the ports", large.plug, small.plug, false)
	timed("no agent, ovs-ofctl writes the flows", large.write, small.write, false)
	timed("no agent, ovs-ofctl lists the flows", large.list, small.list, false)
	compare("peak memory", fmt.Sprint(large.peakMB, " MB"), fmt.Sprint(small.peakMB, " MB"), float64(large.peakMB)/float64(small.peakMB), true)
}

func (s *scaleHost) measure(b *bench) {
	h := b.newHost(b.agent, tunnelling+"l2_population = true\narp_responder = true\n"+
		"[ovs]\nlocal_ip = "+localTunnelIP+"\n[securitygroup]\nfirewall_driver = openvswitch\n")
	defer h.remove()
	h.Write("network.yaml", s.describe())
	began := time.Now()
	h.plug(s.ports)
	s.plug = append(s.plug, time.Since(began))
	b.awaitQuiet(h.Vswitchd)

	// The last of the remote ports' flows need their tunnels, and so may come after the local ports are wired.
	wired := func() time.Duration {
		began := time.Now()
		h.Agent.Start()
		for range s.ports {
			h.awaitLog("port wired")
		}
		return time.Since(began)
	}
	switchCPU := func() time.Duration { return b.cpu(h.Vswitchd) + b.cpu(h.OVSDB) }
	before := switchCPU()
	cold := wired()
	s.cold, s.coldSwitch = append(s.cold, cold), append(s.coldSwitch, switchCPU()-before)
	b.awaitQuiet(h.Agent)
	s.coldCPU = append(s.coldCPU, b.cpu(h.Agent))
	s.peakMB = max(s.peakMB, h.peakMB())
	if got := testlab.CountLines(h.Flows("br-tun", "table=20"), "dl_dst="); got != s.networks*remotePorts {
		b.Fatalf("br-tun knows %d of the %d remote ports", got, s.networks*remotePorts)
	}
	s.flows = h.count() + testlab.CountLines(h.Flows("br-tun"), "actions=")

	b.stop(h.Agent)
	restart := wired()
	b.awaitQuiet(h.Agent)
	s.restart = append(s.restart, restart)
	s.restartCPU = append(s.restartCPU, b.cpu(h.Agent))
	s.peakMB = max(s.peakMB, h.peakMB())
	if added, deleted := h.Control().Written(); added+deleted > 0 {
		b.Fatalf("a restart added %d flows and deleted %d", added, deleted)
	}
	s.measureSwitch(b, h)
	last := len(s.cold) - 1
	progress("%d ports, %d flows: first start %s (CPU: agent %s, switch %s), restart %s (CPU %s), %d MB", s.ports, s.flows,
		short(cold), short(s.coldCPU[last]), short(s.coldSwitch[last]), short(restart), short(s.restartCPU[last]), s.peakMB)
}

// measureSwitch has ovs-ofctl list the flows that the agent left, and write them to the emptied bridges.
func (s *scaleHost) measureSwitch(b *bench, h *host) {
	b.stop(h.Agent)
	var list, write time.Duration
	for _, bridge := range []string{"br-tun", "br-int"} {
		b.awaitQuiet(h.Vswitchd)
		list += h.timeOfctl("dump-flows", bridge)
		h.Write("flows", h.Ofctl("--no-stats", "--no-names", "dump-flows", "unix:"+h.MgmtSocket(bridge)))
		h.Ofctl("del-flows", "unix:"+h.MgmtSocket(bridge))
		b.awaitQuiet(h.Vswitchd)
		write += h.timeOfctl("--bundle", "add-flows", bridge, h.Path("flows"))
	}
	s.list, s.write = append(s.list, list), append(s.write, write)
}
