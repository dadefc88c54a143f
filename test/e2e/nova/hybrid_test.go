package nova_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// hybridCloud has two hosts that begin under the Python agent's iptables_hybrid: the first with nft, the second
// with the legacy back end. The peer has no port security.
type hybridCloud struct {
	*cloud
	group cloudlab.SecurityGroup
	// neighbour is beside the instance, with the same group but no IPv6 address. resident is on the second host.
	neighbour, resident *instance
	// hostRules are the first host's own.
	hostRules []string
}

// TestHybrid's steps build on each other.
func TestHybrid(t *testing.T) {
	if testing.Short() {
		t.Skip("this takes minutes; \"make test-matrix\" runs it")
	}
	c := newHybridCloud(agentlab.Cloud(t))
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"Neutron's verdicts", c.checkVerdicts},
		{"a dry run names a port that iptables does not see", c.namesDirectPort},
		{"a takeover that is killed twice", c.takesOver},
		{"our verdicts", c.checkVerdicts},
		{"the link behind the Linux bridge", c.showsLink},
		{"live migration to the Python agent and back", c.migratesToPython},
		{"a takeover with the openvswitch driver", c.takesOverAsOpenvswitch},
		{"a host with no rules of Neutron's", c.startsAfresh},
		{"hand-back", c.handsBack},
	} {
		agentlab.Step(t, step.name, step.run)
	}
}

func (c *hybridCloud) showsLink(*testing.T) {
	h := c.hosts[0]
	for _, state := range []string{"down", "up"} {
		h.Run("ip", "link", "set", c.neighbour.tapName(), state)
		h.AwaitLink(c.neighbour.PortID, state)
	}
}

func newHybridCloud(l *cloudlab.Lab) *hybridCloud {
	config := cloudlab.AgentConfig{TunnelTypes: []string{"vxlan"}, L2Population: true, Firewall: "iptables_hybrid", Extra: slowPython}
	c := &hybridCloud{cloud: &cloud{t: l.T(), server: l.Controller, nova: serveEvents(l), hosts: [2]*compute{addCompute(l, config), addCompute(l, config)}}}
	testlab.Need(c.t, "ipset", "sysctl", "conntrack")
	var started []func()
	for i, backEnd := range []string{"nft", "legacy"} {
		h := c.hosts[i]
		// Neutron leaves ip6tables alone where new devices get no IPv6.
		h.Run("sysctl", "-w", "net.ipv6.conf.default.disable_ipv6=0")
		for _, family := range []string{"iptables-", "ip6tables-"} {
			h.Run(family+backEnd, "-P", "FORWARD", "DROP")
			h.Run(family+backEnd, "-A", "FORWARD", "-i", "operator0", "-j", "ACCEPT")
		}
		h.Python = h.Prepare("python", "env", slices.Concat([]string{h.pathWith(backEnd, iptablesLinks(backEnd)), cloudlab.PythonAgent}, h.Args)...)
		started = append(started, h.StartPython())
	}
	third := agentlab.AddCompute(l, agentConfig)
	third.Ours.Start()

	network := c.server.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/24")
	only4 := cloudlab.Port{FixedIPs: []cloudlab.FixedIP{{IP: "203.0.113.250"}}}
	c.server.CreateSubnet(cloudlab.Subnet{NetworkID: network.ID, CIDR: "2001:db8::/64"})
	c.group = c.createGroup()
	c.peer = third.BootActive(network, cloudlab.Port{PortSecurity: new(false)})
	for _, await := range started {
		await()
	}
	only4.SecurityGroups = []string{c.group.ID}
	c.vm = c.boot(c.hosts[0], network, cloudlab.Port{SecurityGroups: only4.SecurityGroups, AllowedAddressPairs: pairs})
	c.neighbour = c.boot(c.hosts[0], network, only4)
	c.resident = c.boot(c.hosts[1], network, cloudlab.Port{SecurityGroups: only4.SecurityGroups})
	c.hostRules = c.hosts[0].foreignRules("nft")
	return c
}

// createGroup allows ICMP and the open port over IPv4, both ways. Over IPv6 it allows only that port's TCP.
func (c *hybridCloud) createGroup() cloudlab.SecurityGroup {
	group := c.server.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "narrow"})
	for _, allowsAll := range group.Rules {
		c.server.Delete("security-group-rules", allowsAll.ID)
	}
	tcp6 := allow("tcp")
	tcp6.EtherType = "IPv6"
	for _, r := range []cloudlab.Rule{{Protocol: "icmp"}, allow("tcp"), allow("udp"), tcp6} {
		for _, r.Direction = range []string{"ingress", "egress"} {
			r.GroupID = group.ID
			c.server.CreateRule(r)
		}
	}
	return group
}

func (c *hybridCloud) boot(h *compute, network cloudlab.Network, port cloudlab.Port) *instance {
	vm := newInstance(h, network, port)
	h.osVIF("plug", vm)
	vm.createDomain(h)
	vm.resume(h)
	c.server.AwaitStatus(vm.PortID, "ACTIVE")
	c.peer.AwaitPing(vm.IP)
	return vm
}

// iptablesLinks returns scripts by which the plain names of iptables' programs lead to one back end.
func iptablesLinks(backEnd string) map[string]string {
	scripts := map[string]string{}
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, verb := range []string{"", "-save", "-restore"} {
			scripts[family+verb] = "exec " + testlab.Program(family+"-"+backEnd+verb) + ` "$@"`
		}
	}
	return scripts
}

// pathWith writes shell scripts to a new folder, and returns a setting of PATH that begins with that.
func (h *compute) pathWith(name string, scripts map[string]string) string {
	folder := filepath.Join(h.Dir, name)
	testlab.Check(h.T, os.Mkdir(folder, 0o755))
	for program, script := range scripts {
		testlab.Check(h.T, os.WriteFile(filepath.Join(folder, program), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	return "PATH=" + folder + ":/usr/sbin:" + os.Getenv("PATH")
}

// rules returns the rules and policies of both IP versions.
func (h *compute) rules(backEnd string) (rules []string) {
	for line := range strings.Lines(h.Run("iptables-"+backEnd+"-save") + "\n" + h.Run("ip6tables-"+backEnd+"-save")) {
		if strings.HasPrefix(line, "-A") || strings.HasPrefix(line, ":") {
			rule, _, _ := strings.Cut(strings.TrimSpace(line), " [")
			rules = append(rules, rule)
		}
	}
	return rules
}

// foreignRules leaves out those that name a chain of the agent's.
func (h *compute) foreignRules(backEnd string) []string {
	return slices.DeleteFunc(h.rules(backEnd), func(rule string) bool { return strings.Contains(rule, "neutron-openvswi-") })
}

// hasGroupRules reports whether anything of a port's is in iptables.
func (h *compute) hasGroupRules(backEnd, portID string) bool {
	return strings.Contains(strings.Join(h.rules(backEnd), "\n"), portID[:10])
}

// killAtRestore runs our agent until its first iptables-restore, and kills it before or after that has done its work.
func (h *compute) killAtRestore(name, work string) {
	script := work + "\nkill -9 $PPID"
	doomed := h.PrepareOurs(agentlab.AgentName, h.pathWith(name, map[string]string{"iptables-nft-restore": script, "ip6tables-nft-restore": script}))
	doomed.Start()
	testlab.Within(h.T, 4*testlab.Patience, "the agent to turn to iptables", func() bool { return !doomed.Running() })
}

// neutronsZone matches those that its driver gives to the first ports.
var neutronsZone = regexp.MustCompile(`zone=(409[7-9]|41\d\d)\b`)

func (c *hybridCloud) namesDirectPort(t *testing.T) {
	testlab.NeedPlatform(t, testlab.UserspaceDatapath)
	h := c.hosts[0]
	direct := h.BootActive(c.vm.network, cloudlab.Port{SecurityGroups: []string{c.group.ID}})
	if !reaches(c.peer, direct, testlab.UDP(c.peer.Endpoint(), direct.Endpoint(), shutPort)) {
		t.Error("Neutron's driver filters the port")
	}
	h.AwaitPythonRest()
	result := agentlab.DryRun(t, h.Switch, h.Command(t.Context(), agentlab.Self(t, agentlab.AgentName), append([]string{"--dry-run"}, h.Args...)...))
	if text := result.String(); result.Code != 3 || testlab.CountLines(text, "WOULD FILTER") != 1 || testlab.CountLines(text, "WOULD FILTER", direct.PortID) != 1 {
		t.Errorf("the dry run: %s", text)
	}
	direct.Unplug()
	testlab.Eventually(t, "the Python agent to remove the port's rules", func() bool { return !h.hasGroupRules("nft", direct.PortID) })
}

func (c *hybridCloud) takesOver(t *testing.T) {
	h := c.hosts[0]
	before := h.rules("nft")
	preview := h.DryRun().String()
	if !strings.Contains(preview, "Neutron's rules for 2 ports are removed") || !slices.Equal(before, h.rules("nft")) {
		t.Errorf("the dry run has changed iptables, or does not say that a start will:\n%s", preview)
	}

	idle := c.openConnections(t, c.vm, c.neighbour)
	if !neutronsZone.MatchString(h.Run("conntrack", "-L")) {
		t.Error("iptables tracks no connection")
	}
	assertShut, ping := c.knock(t, c.vm), c.peer.StartPing(c.vm.IP, pingInterval)
	h.StopPython()
	h.killAtRestore("before", "")
	if _, others := agentlab.ByAuthor(h.Flows("br-int")); len(others) > 0 || !slices.Equal(before, h.rules("nft")) {
		t.Errorf("want our flows and Neutron's rules, got %d other flows and:\n%s", len(others), cmp.Diff(before, h.rules("nft")))
	}
	h.killAtRestore("after", `/usr/sbin/${0##*/} "$@"`)
	if rules := strings.Join(h.rules("nft"), "\n"); !strings.Contains(rules, "qbr+") || !strings.Contains(rules, "-j neutron-openvswi-sg-chain") {
		t.Errorf("want our rules for one IP version, and Neutron's for the other:\n%s", rules)
	}
	h.StartOurs()
	h.AwaitReady()
	ping.AwaitReplies(1)
	if stats := ping.Stop(); stats.Lost > 0 {
		t.Errorf("pings were lost: %+v", stats)
	}
	idle.assertOpen(t)
	assertShut()

	if h.hasGroupRules("nft", c.vm.PortID) || h.hasGroupRules("nft", c.neighbour.PortID) {
		t.Errorf("Neutron's rules are left:\n%s", strings.Join(h.rules("nft"), "\n"))
	}
	if diff := cmp.Diff(c.hostRules, h.foreignRules("nft")); diff != "" {
		t.Errorf("the host's own rules have changed:\n%s", diff)
	}
	if left := h.Run("conntrack", "-L"); neutronsZone.MatchString(left) {
		t.Errorf("a zone of Neutron's still has connections:\n%s", left)
	}
	c.assertRulesAreLive(t, c.vm)
}

// assertRulesAreLive adds a rule and removes it again.
func (c *hybridCloud) assertRulesAreLive(t *testing.T, vm *instance) {
	const port = 8080
	probe := func() bool { return reaches(c.peer, vm.Guest, testlab.UDP(c.peer.Endpoint(), vm.Endpoint(), port)) }
	if probe() {
		t.Error("a datagram passed before its rule")
	}
	rule := c.server.CreateRule(cloudlab.Rule{GroupID: c.group.ID, Protocol: "udp", PortMin: new(port), PortMax: new(port)})
	testlab.Within(t, 4*testlab.Patience, "a new rule to take effect", probe)
	c.server.Delete("security-group-rules", rule.ID)
	testlab.Within(t, 4*testlab.Patience, "the rule's removal to take effect", func() bool { return !probe() })
}

func (c *hybridCloud) migratesToPython(t *testing.T) {
	for range 2 {
		m := c.bindPortsToHost(c.other())
		m.preLiveMigration()
		m.finish()
		if c.vm.linuxBridges[m.target] == "" {
			t.Errorf("the plug on %s is not hybrid", m.target.Name)
		}
		c.assertServed(t)
	}
}

func (c *hybridCloud) takesOverAsOpenvswitch(t *testing.T) {
	h := c.hosts[1]
	idle, assertShut := c.openConnections(t, c.resident), c.knock(t, c.resident)
	h.StopPython()
	h.Reconfigure("[securitygroup]\nfirewall_driver = openvswitch")
	h.StartOurs()
	h.AwaitReady()
	idle.assertOpen(t)
	assertShut()
	if h.hasGroupRules("legacy", c.resident.PortID) || strings.Contains(strings.Join(h.rules("nft"), "\n"), "neutron") {
		t.Errorf("legacy has %q, and nft has %q", h.rules("legacy"), h.rules("nft"))
	}
	c.assertRulesAreLive(t, c.resident)

	testlab.Eventually(t, "the server to hear that plugs are direct", func() bool {
		var reported struct {
			HybridPlug bool `json:"ovs_hybrid_plug"`
		}
		testlab.Check(t, json.Unmarshal(c.server.AwaitAgent(h.Host).Configurations, &reported))
		return !reported.HybridPlug
	})
	newcomer := c.boot(h, c.vm.network, cloudlab.Port{SecurityGroups: []string{c.group.ID}})
	if bridge := newcomer.linuxBridges[h]; bridge != "" {
		t.Errorf("a new guest is on %s", bridge)
	}
	c.assertRulesAreLive(t, newcomer)
}

// startsAfresh leaves iptables as a reboot does, with a policy that drops what no rule accepts. Then that happens
// behind the running agent's back.
func (c *hybridCloud) startsAfresh(t *testing.T) {
	h := c.hosts[0]
	flush := func() {
		for _, family := range []string{"iptables", "ip6tables"} {
			h.Run("sh", "-ec", fmt.Sprintf("%[1]s-nft-save | grep -v neutron- | %[1]s-nft-restore", family))
		}
	}
	h.Ours.Stop()
	flush()
	if c.peer.Ping(c.vm.IP) {
		t.Fatal("the host's policy does not reach the guests")
	}
	h.StartOurs()
	c.assertServed(t)

	flush()
	testlab.Within(t, 3*testlab.Patience, "the agent to put its rules back", func() bool { return c.peer.Ping(c.vm.IP) })
	c.assertHostIsShut(t)
}

// assertHostIsShut has the instance send to its Linux bridge's own address, which no flow sees.
func (c *hybridCloud) assertHostIsShut(t *testing.T) {
	h, bridge := c.hosts[0], c.vm.linuxBridges[c.hosts[0]]
	h.Run("sysctl", "-w", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf."+bridge+".rp_filter=0")
	mac, err := resource.ParseMAC(h.Run("cat", "/sys/class/net/"+bridge+"/address"))
	testlab.Check(t, err)
	listener := h.ListenPacket("udp4", ":80")
	arrives := func() bool {
		c.vm.Link().Inject(testlab.UDP(c.vm.Endpoint(), testlab.Endpoint{MAC: mac, IP: h.TunnelIP}, openPort))
		c.vm.AwaitPing(c.peer.IP)
		testlab.Check(t, listener.SetReadDeadline(time.Now().Add(pingInterval)))
		_, _, err := listener.ReadFrom(make([]byte, 1))
		return err == nil
	}
	if arrives() {
		t.Error("a guest has reached the host")
	}
	h.Run("iptables-nft", "-I", "INPUT", "-j", "ACCEPT")
	testlab.Eventually(t, "the datagram to pass where the host accepts all", arrives)
	h.Run("iptables-nft", "-D", "INPUT", "-j", "ACCEPT")
}

func (c *hybridCloud) handsBack(t *testing.T) {
	h := c.hosts[0]
	open, assertShut := c.openConnections(t, c.vm), c.knock(t, c.vm)
	h.Ours.Stop()
	h.StartPython()()
	h.AwaitHandBack()
	c.assertServed(t)
	open.assertOpenIfClientsSpeak(t)
	assertShut()
	if !h.hasGroupRules("nft", c.vm.PortID) || strings.Contains(strings.Join(h.rules("nft"), "\n"), "qbr+") {
		t.Errorf("want just Neutron's rules:\n%s", strings.Join(h.rules("nft"), "\n"))
	}
	c.assertRulesAreLive(t, c.vm)
	c.checkVerdicts(t)
}
