package systemd_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	settings = "[standalone]\npath = /etc/l2agent/network.yaml\n[securitygroup]\nfirewall_driver = openvswitch\n"
	network  = `networks: [{id: n, network_type: local}]
security_groups:
  - {id: web, rules: [{direction: egress}, {direction: ingress, protocol: icmp}, {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}]}
ports:
`
)

// pair is two guests behind the firewall, of which b listens on an open port and on a shut one.
type pair struct {
	*machine
	a, b *cloudlab.Guest
}

func newPair(m *machine) pair {
	p := pair{
		m,
		m.guests.NewGuest(cloudlab.GuestSpec{PortID: "a", Addresses: []string{"203.0.113.1/24"}}),
		m.guests.NewGuest(cloudlab.GuestSpec{PortID: "b", Addresses: []string{"203.0.113.2/24"}}),
	}
	p.b.Listen("tcp", ":80")
	p.b.Listen("tcp", ":22")
	text := network
	for _, g := range []*cloudlab.Guest{p.a, p.b} {
		text += fmt.Sprintf("  - {id: %s, network_id: n, host: node1, mac_address: %q, fixed_ips: [%s], security_groups: [web]}\n", g.PortID, g.MAC, g.IP)
	}
	m.write("/etc/l2agent/network.yaml", text)
	return p
}

func (p pair) control() agentclient.Client { return agentclient.New(p.T, statePath) }

func (p pair) connect(port string, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(p.Context(), limit)
	defer cancel()
	conn, err := p.a.DialContext(ctx, "tcp", net.JoinHostPort(p.b.IP.String(), port))
	if err != nil {
		return err
	}
	return conn.Close()
}

func (p pair) expectFiltering() {
	p.Helper()
	p.a.AwaitPing(p.b.IP)
	testlab.Check(p.T, p.connect("80", testlab.Patience))
	if p.connect("22", time.Second) == nil {
		p.Error("port 22 is open")
	}
}

// plugHybrid puts b behind a Linux bridge, where rules like the Python agent's drop all that it sends.
func (p pair) plugHybrid() {
	p.Helper()
	p.run("ovs-vsctl", "del-port", p.b.Tap)
	p.run("sh", "-ec", `ip link add qbrb up type bridge; ip link add qvbb master qbrb up type veth peer name qvob; ip link set qvob up
		ip link set "$0" master qbrb
		for iptables in iptables-nft iptables-legacy; do
			$iptables -N neutron-openvswi-FORWARD; $iptables -N neutron-openvswi-sg-chain
			$iptables -A FORWARD -j neutron-openvswi-FORWARD
			$iptables -A neutron-openvswi-FORWARD -m physdev --physdev-in "$0" --physdev-is-bridged -j neutron-openvswi-sg-chain
			$iptables -A neutron-openvswi-sg-chain -j DROP
		done`, p.b.Tap)
	p.run("ovs-vsctl", "add-port", "br-int", "qvob", "--", "set", "Interface", "qvob", "external_ids:iface-id=b")
}

// underTraffic expects f to cost no ping.
func (p pair) underTraffic(f func()) {
	p.Helper()
	ping := p.a.StartPing(p.b.IP, 50*time.Millisecond)
	ping.AwaitReplies(3)
	f()
	ping.AwaitReplies(3)
	stats := ping.Stop()
	p.Logf("pings: %+v", stats)
	if stats.Lost > 0 {
		p.Error("pings were lost")
	}
	p.expectFiltering()
}

func (p pair) awaitDrift(count int) {
	p.Helper()
	testlab.Eventually(p.T, fmt.Sprint("a drift of ", count), func() bool {
		return testlab.Metric(p.T, statePath+"/"+control.SocketName, `l2agent_drift_total{bridge="br-int"}`) == strconv.Itoa(count)
	})
}

func TestL2Agent(t *testing.T) {
	m := newMachine(t)
	p := newPair(m)

	m.step("the last release is installed and started", func() {
		m.dpkg("--install", os.Getenv("LAB_RELEASED_PACKAGE"))
		if state := m.property("l2agent", "ActiveState"); state != "inactive" {
			m.Fatalf("installing left the agent %s", state)
		}
		m.configure("l2agent", settings)
		m.run("systemctl", "enable", "--now", "l2agent")
		m.plug(p.a)
		m.plug(p.b)
		p.control().AwaitActive("a", "b")
		p.expectFiltering()
	})

	m.step("an upgrade loses no packet", func() {
		before := p.control().AwaitReady().Version
		p.underTraffic(func() {
			m.dpkg("--install", os.Getenv("LAB_PACKAGE"))
			m.run("systemctl", "restart", "l2agent")
			if now := p.control().AwaitReady().Version; now == before {
				m.Errorf("the version is still %s", now)
			}
		})
		if ports := m.run("agentctl", "ports"); testlab.CountLines(ports, "ACTIVE") != 2 {
			m.Errorf("agentctl ports:\n%s", ports)
		}
	})

	m.step("a reload applies debug", func() {
		pid := m.property("l2agent", "MainPID")
		m.configure("l2agent", "debug = true\n"+settings)
		m.run("systemctl", "reload", "l2agent")
		testlab.Eventually(m.T, "the new level", func() bool { return strings.Contains(m.journal("l2agent"), "log level changed") })
		if m.property("l2agent", "MainPID") != pid {
			m.Error("the agent was restarted")
		}
		m.configure("l2agent", settings)
	})

	m.step("the watchdog restarts a frozen agent", func() {
		p.underTraffic(func() {
			m.run("systemctl", "kill", "--signal=STOP", "l2agent")
			testlab.Within(m.T, 5*testlab.Patience, "a restart", func() bool { return m.property("l2agent", "NRestarts") == "1" })
			p.control().AwaitReady()
		})
		if journal := m.journal("l2agent"); !strings.Contains(journal, "Watchdog timeout") || !strings.Contains(journal, "goroutine ") {
			m.Error("the journal lacks the cause, or the goroutines")
		}
	})

	m.step("a reload of the switch raises no alarm", func() {
		pid := m.property("ovs-vswitchd", "MainPID")
		m.run("systemctl", "reload", "openvswitch-switch")
		if m.property("ovs-vswitchd", "MainPID") == pid {
			m.Fatal("the switch was not restarted")
		}
		p.control().AwaitReady()
		p.expectFiltering()
		m.run("agentctl", "diff")
		p.awaitDrift(0)
		if strings.Contains(m.journal("l2agent"), "someone changed") {
			m.Error("a false alarm")
		}
		m.run("ovs-ofctl", "--strict", "del-flows", "br-int", "table=0,priority=0")
		p.awaitDrift(1)
	})

	m.step("the unit lets the agent flush connections", func() {
		tracked := func() bool { return strings.Contains(m.run("conntrack", "--dump"), "="+p.b.IP.String()+" ") }
		p.expectFiltering()
		if !tracked() {
			m.Fatal("no connection is tracked")
		}
		m.run("ovs-vsctl", "del-port", p.b.Tap)
		testlab.Eventually(m.T, "the port's connections to go", func() bool { return !tracked() })
		m.run("ovs-vsctl", "add-port", "br-int", p.b.Tap, "--", "set", "Interface", p.b.Tap, "external_ids:iface-id=b")
		p.control().AwaitActive("b")
		p.expectFiltering()
	})

	m.step("the unit lets the agent remove Neutron's rules from both back ends of iptables", func() {
		m.run("systemctl", "stop", "l2agent")
		p.plugHybrid()
		m.run("systemctl", "start", "l2agent")
		p.control().AwaitReady()
		p.expectFiltering()
	})

	m.step("a purge leaves the flows and no file", func() {
		files := strings.Split(m.run("dpkg-query", "--listfiles", "l2agent"), "\n")
		p.underTraffic(func() {
			m.run("systemctl", "disable", "--now", "l2agent")
			if result := m.property("l2agent", "Result"); result != "success" {
				m.Errorf("the agent's stop was a %s", result)
			}
			m.dpkg("--purge", "l2agent")
		})
		for _, path := range files {
			info, err := os.Stat(path)
			if !errors.Is(err, fs.ErrNotExist) && (err != nil || !info.IsDir() || strings.Contains(path, "l2agent")) {
				m.Errorf("%s is left", path)
			}
		}
		m.run("ovs-vsctl", "del-br", "br-int")
	})
}
