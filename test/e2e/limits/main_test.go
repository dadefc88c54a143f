// Package limits_test gives the agent input past its stated limits, and just within them, under a cap on its
// memory. The agent is built without the race detector, whose own memory would hide the agent's. It needs no root.
package limits_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

const (
	mib = 1 << 20
	// The caps are those of docs/reference/limits.md.
	refusalCap = 256 * mib
	fullCap    = 1024 * mib
)

var program string

func TestMain(m *testing.M) {
	if !testlab.RunAsTest(func(p *testlab.Runner) {
		if !testlab.UnitOnly() {
			program = agentlab.Build(p, agentlab.AgentName)
		}
		m.Run()
	}) {
		os.Exit(1)
	}
}

var a, b = testlab.NewEndpoint("a", 1), testlab.NewEndpoint("b", 2)

const (
	options = "[agent]\nextensions = static_flows\n"
	noMail  = "- bridge: br-int\n  flow: priority=200,tcp,tp_dst=25,actions=drop\n"
)

var network = "networks:\n  - {id: n, network_type: local}\nports:\n" + a.On("n") + b.On("n")

type host struct {
	*agentlab.Host
	agentclient.Client
	t   *testing.T
	cap int
}

// capped makes a command run under RLIMIT_DATA, which counts all private, writable memory. RLIMIT_AS would count
// what Go only reserves. The small stack is for the C library, which gives that much to every thread.
func capped(cmd *exec.Cmd, limit int) *exec.Cmd {
	wrapped := exec.Command("prlimit", append([]string{fmt.Sprint("--data=", limit), fmt.Sprint("--stack=", mib/4), "--core=0"}, cmd.Args...)...)
	wrapped.Env = append(cmd.Env, "GOMAXPROCS=4")
	return wrapped
}

// newHost prepares two guests, which may send each other anything but mail.
func newHost(t *testing.T, limit int, config string) host {
	t.Parallel()
	testlab.Need(t, "prlimit")
	h := agentlab.NewHost(t, program)
	h.Configure(config)
	h.Write("network.yaml", network)
	h.Write("static-flows.yaml", noMail)
	return host{Host: h, Client: h.Control(), t: t}.under(limit)
}

// under sets the cap for the agent's next start.
func (h host) under(limit int) host {
	h.cap = limit
	h.Agent = testlab.NewProcess(h.t, h.Path("capped.log"), func() *exec.Cmd { return capped(h.Command(program), limit) }, nil)
	return h
}

func startHost(t *testing.T, limit int, config string) host {
	h := newHost(t, limit, config)
	h.Start()
	h.PlugGuests(a, b)
	h.AwaitActive(a.Name, b.Name)
	h.expectWell("the start")
	return h
}

// expectWell checks the peak too, as the kernel lets through the one mapping that crosses the cap.
func (h host) expectWell(after string) {
	h.t.Helper()
	peak := h.Agent.PeakMemory()
	h.t.Logf("after %s the peak is %d MiB of %d", after, peak/mib, h.cap/mib)
	if !h.Agent.Running() || peak == 0 || peak > h.cap {
		h.t.Fatalf("after %s the agent has died, or has passed its cap with %d MiB", after, peak/mib)
	}
	h.expectTraffic(after)
}

func (h host) expectTraffic(after string) {
	h.t.Helper()
	if !h.Reaches(a, b) || h.Delivered(a.Name, b.Name, testlab.TCP(a, b, 25)) {
		h.t.Fatalf("after %s the last good state is not in force", after)
	}
}

// awaitProblem waits for a problem with this text or, if that is empty, for there to be none.
func (h host) awaitProblem(what, want string) {
	h.t.Helper()
	testlab.Within(h.t, 4*testlab.Patience, fmt.Sprintf("%s to give the problem %q", what, want), func() bool {
		if !h.Agent.Running() {
			h.t.Fatalf("%s ended the agent: %v", what, h.Agent.Wait())
		}
		s, err := h.Status(h.t.Context())
		return err == nil && (want == "" && s.State == control.Ready || want != "" && strings.Contains(strings.Join(s.Problems, "\n"), want))
	})
	h.expectWell(what)
}

// TestTheCapBites gives one file to the agent under each cap, so that the cap is the only thing that differs. The last
// words of a Go program without memory are no guide: its collector may fault on the failed mapping instead of naming it.
func TestTheCapBites(t *testing.T) {
	const verdict = "ports is a list"
	h := newHost(t, refusalCap, options)
	h.Write("network.yaml", densestNetwork())
	h.Agent.Start()
	if err := h.Agent.Wait(); err == nil || strings.Contains(h.Agent.Log(), verdict) {
		t.Fatalf("under the smaller cap the agent read a file that needs the larger, and ended with %v", err)
	}

	h = h.under(fullCap)
	h.Agent.Start()
	testlab.Within(t, 4*testlab.Patience, "the same file to be read under the larger cap", func() bool {
		return strings.Contains(h.Agent.Log(), verdict)
	})
}
