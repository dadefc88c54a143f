package powercut_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// This file runs inside the emulator.

const (
	disk      = "/run/disk"
	statePath = disk + "/state"
	// writeDelay holds each write back, in the emulator's own time. So a save takes longer than the change of flows
	// that must wait for it, and the power can go between any two of its writes.
	writeDelay = 16 * time.Millisecond

	// permanent stands for the rule that every step has. Each other rule has the number of the one step that has it.
	permanent = 0
	// firstPort is the UDP port of the permanent rule. Those of the others follow.
	firstPort = 10000
	// The ballast changes in every largeEvery steps. That makes a part, and in stepsToCompact steps too much of them.
	largeEvery, ballastRules, stepsToCompact = 2, 300, 12
	// unseen is how many steps may have reached the disk with no word of them having left the emulator.
	unseen = 2
)

var client, server = testlab.NewEndpoint("client", 1), testlab.NewEndpoint("server", 2)

// host is a standalone agent and two guests. Its switch's database and its state_path are on the disk.
type host struct {
	*cloudlab.Host
	agentclient.Client
	t     testlab.T
	agent *testlab.Process
	send  func(frames ...[]byte)
	heard *cloudlab.Capture
	// round is the source port of the last probes. Each round is new to conntrack and to the datapath.
	round layers.UDPPort
}

func runHost(t testlab.T, b boot) {
	mountDisk(t)
	h := newHost(t, b)
	switch {
	case b.Step == 0:
		h.publish(1)
		h.startAgent()
		h.awaitStep(1)
		h.AwaitReady()
		// OVSDB is never flushed, so a new host needs this before it can outlast a cut.
		syscall.Sync()
		h.churn(1)
	case b.Cloned:
		h.checkClosed(b.Step)
		next := b.Step + unseen + 1
		h.publish(next)
		h.awaitStep(next)
		if rules := h.passing(between(1, next)...); !slices.Equal(rules, []int{next}) {
			t.Fatalf("with the file of step %d, these rules deliver: %v", next, rules)
		}
		h.AwaitReady()
	default:
		h.churn(h.checkRestored(b.Step))
	}
}

func mountDisk(t testlab.T) {
	run := func(program string, args ...string) string {
		return testlab.Run(t, exec.Command(testlab.Program(program), args...))
	}
	run("modprobe", "-a", "dm-delay", "ext4")
	table := fmt.Sprintf("0 %s delay /dev/vda 0 0 /dev/vda 0 %d", run("cat", "/sys/block/vda/size"), writeDelay.Milliseconds())
	run("dmsetup", "create", "slow", "--noudevsync", "--table", table)
	run("mount", "--mkdir", "-t", "ext4", "/dev/dm-0", disk)
	testlab.Check(t, os.MkdirAll(statePath, 0o700))
	t.Logf("the disk has: %s", run("find", statePath, "-path", "*/saved-state*", "-type", "f", "-printf", "%.12f (%s) "))
}

func newHost(t testlab.T, b boot) *host {
	h := &host{Host: cloudlab.New(t, cloudlab.Options{Hosts: 1}).Hosts[0], Client: agentclient.New(t, statePath), t: t, round: 1024}
	newGuest := func(e testlab.Endpoint) *cloudlab.Guest {
		return h.NewGuest(cloudlab.GuestSpec{PortID: e.Name, MAC: net.HardwareAddr(e.MAC[:]).String(), Isolated: true})
	}
	from, to := newGuest(client), newGuest(server)
	h.send, h.heard = from.Link().Sender(), to.Link().Capture()

	// The lab has made a new database. The first boot moves it to the disk, and the others use the one there.
	h.Switch.Vswitchd.Stop()
	h.Switch.OVSDB.Stop()
	database := h.Switch.Path("conf.db")
	if b.Step == 0 {
		h.Run("cp", database, disk)
	}
	h.Run("ln", "-sf", filepath.Join(disk, "conf.db"), database)
	h.Switch.OVSDB.Start()
	h.Switch.Vswitchd.Start()
	h.Switch.Appctl("upcall/disable-megaflows")
	if b.Step == 0 {
		from.Plug()
		to.Plug()
	}
	if b.BadFile {
		h.WriteFile(testlab.NetworkFile, "ports: [{id: client, netw")
	}
	return h
}

func (h *host) startAgent() {
	h.agent = h.StartAgent(agentlab.Self(h.t, agentlab.AgentName), cloudlab.AgentConfig{
		Standalone: filepath.Join(h.Dir, testlab.NetworkFile), Firewall: "openvswitch", Extra: "[DEFAULT]\nstate_path = " + statePath,
	})
	agentlab.CheckLog(h.t, h.agent)
}

// publish writes the network file of a step.
func (h *host) publish(step int) {
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	line("networks: [{id: net, network_type: local}]")
	line("ports:")
	for _, e := range []testlab.Endpoint{client, server} {
		line("- {id: %s, network_id: net, host: %s, mac_address: %q, fixed_ips: [%s], security_groups: [guests, ballast]}", e.Name, h.Name, e.MAC, e.IP)
	}
	line("security_groups:")
	line("- id: guests\n  rules:\n  - {direction: egress}")
	for _, rule := range []int{permanent, step} {
		line("  - {direction: ingress, protocol: udp, port_range_min: %d, port_range_max: %[1]d}", firstPort+rule)
	}
	// These rules are all alike but for their ids, so they weigh on the disk and not on the switch.
	line("- id: ballast\n  rules:")
	for i := range ballastRules {
		line("  - {id: r%d-%0200d, direction: egress, protocol: tcp}", step/largeEvery, i)
	}
	h.WriteFile(testlab.NetworkFile, b.String())
}

// churn goes on from the step that is in force until the power is cut.
func (h *host) churn(first int) {
	// An idle emulator's clock follows the real one. On a busy machine, the disk would then seem to hang.
	h.Start("spinner", "chrt", "--idle", "0", "sh", "-c", "while :; do :; done")
	go reportWrites()
	before, longest := 0, time.Duration(0)
	for step := first; ; step++ {
		fmt.Printf(revokedLine+"\n", step)
		parts, _ := filepath.Glob(statePath + "/saved-state/part-*") // The pattern is valid.
		if len(parts) < before && step > first+1 {
			fmt.Println(compactedLine)
		}
		before = len(parts)
		began := time.Now()
		h.publish(step + 1)
		h.awaitStep(step + 1)
		if took := time.Since(began); took > longest {
			longest = took
			h.t.Logf("step %d took %s, the longest so far", step+1, took.Round(time.Millisecond))
		}
		// The agent stops waiting for a disk that is too slow, and then a cut proves nothing.
		if strings.Contains(h.agent.Log(), "the state cannot be saved") {
			h.t.Fatalf("the agent gave up on the disk in step %d", step+1)
		}
	}
}

// reportWrites prints a line whenever the disk's counters of writes have moved.
func reportWrites() {
	const writes = 4 // The field of Documentation/block/stat.rst.
	count := func() string {
		stat, _ := os.ReadFile("/sys/block/vda/stat") // It is mounted.
		return strings.Fields(string(stat))[writes]
	}
	last := count()
	for range time.Tick(writeDelay / 4) {
		if now := count(); now != last {
			last = now
			fmt.Println(wroteLine)
		}
	}
}

// probe sends a frame for each rule. No cached flow fits them, so they all go through ovs-vswitchd, in order.
func (h *host) probe(rules ...int) {
	h.round++
	for _, rule := range rules {
		h.send(testlab.IPFrame(client, server, layers.IPProtocolUDP, &layers.UDP{SrcPort: h.round, DstPort: layers.UDPPort(firstPort + rule)}))
	}
}

// delivered returns the rules whose probes have arrived, from a round on, sorted.
func (h *host) delivered(since layers.UDPPort) (rules []int) {
	for _, frame := range h.heard.Frames() {
		if udp := testlab.Layer[*layers.UDP](frame); udp != nil && udp.SrcPort >= since {
			rules = append(rules, int(udp.DstPort)-firstPort)
		}
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

// passing returns those of the rules that let a frame through now. The permanent rule's, sent last, vouches for the others.
func (h *host) passing(rules ...int) []int {
	h.heard.Reset()
	h.probe(append(rules, permanent)...)
	return testlab.Await(h.t, testlab.Patience, "the permanent rule to deliver", func() []int { return h.delivered(h.round) }, hasPermanent)[1:]
}

func hasPermanent(rules []int) bool { return slices.Contains(rules, permanent) }

// awaitOpen probes until the permanent rule delivers, and returns all that have delivered meanwhile.
func (h *host) awaitOpen(rules ...int) []int {
	return testlab.Await(h.t, testlab.Patience, "the host to open", func() []int {
		h.probe(append(rules, permanent)...)
		return h.delivered(0)
	}, hasPermanent)[1:]
}

// awaitStep waits until a step's rule delivers, and that of the step before does not.
func (h *host) awaitStep(step int) {
	recent := between(max(1, step-1), step)
	h.awaitOpen()
	testlab.Await(h.t, testlab.Patience, fmt.Sprint("step ", step), func() []int { return h.passing(recent...) }, func(rules []int) bool {
		return slices.Equal(rules, []int{step})
	})
}

// checkRestored starts the agent under probes for every rule that there has been, and returns the step that comes back.
func (h *host) checkRestored(step int) int {
	all := between(1, step+unseen)
	h.startAgent()
	began := time.Now()
	early := h.awaitOpen(all...)
	took := time.Since(began)
	now := h.passing(all...)
	if ever := slices.Concat(early, now); len(ever) > 0 && slices.Min(ever) < step {
		h.t.Fatalf("the rules before %d were revoked, but these deliver: %v", step, ever)
	}
	if len(now) != 1 {
		h.t.Fatalf("every step has one rule of its own, but these deliver: %v", now)
	}
	h.AwaitStatus("the agent to say that it runs on saved state", func(s control.Status) bool {
		return s.State == control.Degraded && s.Source.SavedStateAgeSeconds != nil
	})
	h.t.Logf("step %d is back %.1f s after the agent's start, and %d revoked rules deliver nothing", now[0], took.Seconds(), step-1)
	return now[0]
}

// checkClosed starts the agent, and probes well beyond the time after which it would turn to saved state.
func (h *host) checkClosed(step int) {
	const longEnough = 10 // seconds
	h.startAgent()
	status := h.AwaitStatus("the agent to have run for a while", func(s control.Status) bool {
		h.probe(between(permanent, step+unseen)...)
		return s.UptimeSeconds > longEnough
	})
	if rules := h.delivered(0); len(rules) > 0 || status.Source.SavedStateAgeSeconds != nil {
		h.t.Fatalf("on another machine's disk, these rules deliver: %v; the status is %+v", rules, status)
	}
	if testlab.CountLines(h.agent.Log(), "saved state set aside", "another machine") != 1 {
		h.t.Fatalf("the agent does not say why it stays closed")
	}
	h.t.Logf("the host stays closed for %.0f s", status.UptimeSeconds)
}

func between(first, last int) (rules []int) {
	for rule := first; rule <= last; rule++ {
		rules = append(rules, rule)
	}
	return rules
}
