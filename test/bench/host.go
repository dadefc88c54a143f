package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// host is an agentlab.Host that can be watched without disturbing its agent, and removed before the benchmark ends.
type host struct {
	*agentlab.Host
	b        *bench
	cleanups []func()
	log      *bufio.Reader
	// line is the part of a log line that has been read so far.
	line string
}

// hostScope gathers a host's clean-ups.
type hostScope struct {
	*testlab.Runner
	h *host
}

func (s hostScope) Cleanup(f func()) {
	var once sync.Once
	s.h.cleanups = append(s.h.cleanups, func() { once.Do(f) })
	s.Runner.Cleanup(func() { once.Do(f) })
}

func (b *bench) newHost(program, config string) *host {
	h := &host{b: b}
	scope := hostScope{b.Runner, h}
	h.Host = agentlab.NewHost(scope, program)
	h.Configure(config)
	log, err := os.OpenFile(h.Agent.LogFile, os.O_CREATE|os.O_RDONLY, 0o600)
	b.Check(err)
	h.log = bufio.NewReader(log)
	scope.Cleanup(func() { _ = log.Close(); b.stop(h.Agent) })
	return h
}

func (h *host) remove() {
	for _, cleanup := range slices.Backward(h.cleanups) {
		cleanup()
	}
}

// awaitLog reads on in the agent's log until it has met each of the texts. Asking the agent instead would
// cost it time, and more of it on a larger host.
func (h *host) awaitLog(texts ...string) {
	texts = slices.Clone(texts)
	for began := time.Now(); len(texts) > 0; {
		part, err := h.log.ReadString('\n')
		h.line += part
		if err == nil {
			texts = slices.DeleteFunc(texts, func(text string) bool { return strings.Contains(h.line, text) })
			h.line = ""
			continue
		}
		if !h.Agent.Running() || time.Since(began) > 4*testlab.Patience {
			h.b.Fatalf("the agent's log lacks %q", texts)
		}
		time.Sleep(500 * time.Microsecond)
	}
}

// awaitActive waits until n ports are wired.
func (h *host) awaitActive(n int) {
	h.Control().AwaitStatus(fmt.Sprint(n, " ports to be wired"), func(s control.Status) bool { return s.ActivePorts == n })
}

// start starts the agent, and returns the time until it has logged its first pass and these further texts.
// By then it must have synced.
func (h *host) start(texts ...string) time.Duration {
	began := time.Now()
	h.Agent.Start()
	h.awaitLog(append(texts, "first pass done")...)
	took := time.Since(began)
	h.b.awaitQuiet(h.Agent)
	if status := h.Control().AgentStatus(); !status.Synced {
		h.b.Fatalf("the agent has logged that it is in sync, but its status is %+v", status)
	}
	return took
}

const extensionSynced = "extension synced"

// cpu returns the time that a process's threads have spent running.
func (b *bench) cpu(p *testlab.Process) (total time.Duration) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID())) // The pattern is sound.
	for _, file := range files {
		var ns int64
		if text, err := os.ReadFile(file); err == nil { // A thread may just have ended.
			_, err = fmt.Sscan(string(text), &ns)
			b.Check(err)
		}
		total += time.Duration(ns)
	}
	if total == 0 {
		b.Fatalf("/proc has no schedstat for the process that writes %s", p.LogFile)
	}
	return total
}

// awaitQuiet lets processes finish what they put off, such as freeing memory, so that it falls in no one
// else's measurement. A switch with very many ports is never quite idle, hence the limit.
func (b *bench) awaitQuiet(processes ...*testlab.Process) {
	const window, limit = 20 * time.Millisecond, 2 * time.Second
	used := func() (total time.Duration) {
		for _, p := range processes {
			total += b.cpu(p)
		}
		return total
	}
	for began := time.Now(); time.Since(began) < limit; {
		before := used()
		time.Sleep(window)
		if used()-before < window/20 {
			return
		}
	}
}

// peakMB returns the most memory that the agent has had resident, in millions of bytes.
func (h *host) peakMB() int {
	peak := h.Agent.PeakMemory()
	if peak == 0 {
		h.b.Fatalf("the agent has ended")
	}
	return (peak + 5e5) / 1e6
}

// timeOfctl runs ovs-ofctl with its output thrown away.
func (h *host) timeOfctl(args ...string) time.Duration {
	cmd := testlab.Command(context.Background(), h.Env(), "ovs-ofctl", append([]string{"-O", "OpenFlow14", "--no-names"}, args...)...)
	cmd.Stderr = os.Stderr
	began := time.Now()
	h.b.Check(cmd.Run())
	return time.Since(began)
}

// count asks the switch how many flows br-int has.
func (h *host) count(match ...string) int {
	_, text, _ := strings.Cut(h.Ofctl(append([]string{"dump-aggregate", "br-int"}, match...)...), "flow_count=")
	n, err := strconv.Atoi(text)
	h.b.Check(err)
	return n
}

// written runs change, and returns how many flows it wrote to br-int or took away, whichever is more, by
// the switch's account: an add restarts a flow's duration, even if the flow was there.
func (h *host) written(change func()) int {
	before := h.count()
	// A duration is read at some moment of a dump, so old flows need a lead that is longer than the dump.
	lead := 3*h.timeOfctl("dump-flows", "br-int") + 200*time.Millisecond
	time.Sleep(lead)
	began := time.Now()
	change()

	var dump string
	testlab.Eventually(h.b, "a dump that takes less than "+short(lead), func() bool {
		asked := time.Now()
		dump = h.Ofctl("--no-names", "dump-flows", "br-int")
		return time.Since(asked) < lead
	})
	age := time.Since(began).Seconds()
	old := 0
	young := 0
	for line := range strings.Lines(dump) {
		if _, after, isFlow := strings.Cut(line, "duration="); isFlow {
			text, _, _ := strings.Cut(after, "s")
			seconds, err := strconv.ParseFloat(text, 64)
			h.b.Check(err)
			if seconds > age {
				old++
			} else {
				young++
			}
		}
	}
	return max(young, before-old)
}

// port is a guest that is made from its number alone.
type port int

func (p port) name() string { return fmt.Sprintf("p%05d", int(p)) }
func (p port) mac() string  { return fmt.Sprintf("fa:16:3e:00:%02x:%02x", byte(p>>8), byte(p)) }

// ip is in the range that is set aside for benchmarks. Neighbours are apart, so that no two make a prefix.
func (p port) ip() string { return fmt.Sprintf("198.%d.%d.%d", 18+p>>14, byte(p>>6), byte(p<<2)+1) }

// line is the port's item in a network file, with its security groups.
func (p port) line(hostName string, groups ...string) string {
	return fmt.Sprintf("  - {id: %s, network_id: net, host: %s, mac_address: %q, fixed_ips: [%s], security_groups: [%s]}\n",
		p.name(), hostName, p.mac(), p.ip(), strings.Join(groups, ", "))
}

// plugArgs leaves out the capture file that the lab's ports have.
func (p port) plugArgs() []string {
	return []string{
		"--", "add-port", "br-int", p.name(), "--", "set", "Interface", p.name(), "type=dummy",
		"external_ids:iface-id=" + p.name(), "external_ids:attached-mac=" + strconv.Quote(p.mac()),
	}
}

// oneNetwork starts a network file, up to its ports.
const oneNetwork = "networks:\n  - {id: net, network_type: vxlan, segmentation_id: 100}\nports:\n"

const tunnelling = "[agent]\ntunnel_types = vxlan\n"

// localPorts returns the items of the first n ports.
func localPorts(n int, groups ...string) string {
	var text strings.Builder
	for p := range port(n) {
		text.WriteString(p.line(testlab.HostName, groups...))
	}
	return text.String()
}

// plug makes br-int with the first n ports, before the agent starts.
func (h *host) plug(n int) {
	h.AddBridge("br-int")
	var args []string
	for p := range port(n) {
		args = append(args, p.plugArgs()...)
	}
	if n > 0 {
		h.Vsctl(args...)
	}
}
