package ovnmonitor_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestTheNextTakesOver(t *testing.T) {
	t.Parallel()
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true, NB: cloudlab.DatabaseOptions{Args: []string{"--remote=ptcp:0:127.0.0.1"}}})
	addPorts(o, "a", "b", "steady")
	setUp(o, true, "steady")
	// Each has a Nova of its own, which shows who acts.
	tcp := "ovn_nb_connection = tcp:127.0.0.1:" + o.NB.Members[0].Port() + "\n"
	nova1, nova2 := newOpenStack(t), newOpenStack(t)
	first := startMonitor(t, o, tcp+nova1.settings)
	first.awaitIdle()
	second := startMonitor(t, o, tcp+nova2.settings)

	// The holder dies with a report in hand.
	nova1.do(func() { nova1.outage = http.StatusBadGateway })
	setUp(o, true, "a")
	second.awaitPort("a", control.PortActive)
	testlab.Eventually(t, "the holder to try", func() bool { return first.status().Sinks[0].Failures > 0 })
	second.awaitMetric("holds_lock", "0")
	nova2.expect("")
	first.Kill()
	second.awaitIdle()
	nova2.expect("+a")

	// The holder hangs, and wakes up with a change in its socket that is no longer true.
	nova1.do(func() { nova1.outage = 0 })
	first.Start()
	second.Freeze()
	setUp(o, true, "b")
	first.awaitIdle()
	nova1.do(func() { nova1.events = slices.DeleteFunc(nova1.events, func(e string) bool { return e == "+a" }) }) // if its state was saved
	nova1.expect("+b")
	setUp(o, false, "b")
	nova1.expect("-b")
	second.Thaw()
	testlab.Eventually(t, "the old holder to stand by", func() bool {
		status := second.status()
		return !status.HoldsLock && status.State == control.Ready
	})
	second.awaitPort("b", control.PortDown)
	nova2.expect("")
}

func TestAMonitorWithoutASinkLeavesTheLockToOthers(t *testing.T) {
	t.Parallel()
	o, nova := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true}), newOpenStack(t)
	addPorts(o, "a")
	watcher := startMonitor(t, o, "")
	reporter := startMonitor(t, o, nova.settings)
	reporter.awaitIdle()
	setUp(o, true, "a")
	nova.expect("+a")
	if state := reporter.status().State; state != control.Ready {
		t.Errorf("the monitor that reports is %s", state)
	}

	reporter.Kill()
	setUp(o, false, "a")
	watcher.awaitPort("a", control.PortDown)
	if status := watcher.status(); status.HoldsLock || status.State != control.Watching || !strings.Contains(watcher.ctl("status"), "reports to nobody") {
		t.Errorf("the monitor without a sink has the status %+v", status)
	}
}

// O3: the leaders change, and ports come and go meanwhile.
func TestAClusterLosesItsLeader(t *testing.T) {
	t.Parallel()
	clustered := cloudlab.DatabaseOptions{Clustered: true}
	o, nova := cloudlab.StartOVN(t, cloudlab.OVNOptions{NB: clustered, SB: clustered}), newOpenStack(t)
	hv := o.AddChassis("hv1", cloudlab.ChassisOptions{})
	addPorts(o, "a", "b", "goes", "steady")
	hv.Plug("tap0", "steady")
	o.Nbctl("wait-until", "Logical_Switch_Port", "steady", "up=true")
	monitors := []*monitor{startMonitor(t, o, nova.settings), startMonitor(t, o, nova.settings)}
	// told waits for one holder, and for the news. A takeover may repeat earlier news, and no more.
	told := func(news ...string) {
		t.Helper()
		testlab.Within(t, 3*testlab.Patience, "both on the leader, one holder, and "+news[0], func() (ok bool) {
			leader, a, b := o.NB.Leader().Endpoint, monitors[0].status(), monitors[1].status()
			nova.do(func() {
				if i := slices.IndexFunc(nova.events, func(e string) bool { return !slices.Contains(news, e) }); i >= 0 {
					t.Fatalf("Nova was told %s", nova.events[i])
				}
				ok = slices.Contains(nova.events, news[0])
			})
			return ok && a.Northbound.Endpoint == leader && b.Northbound.Endpoint == leader && a.HoldsLock != b.HoldsLock
		})
	}

	o.NB.MoveLeader()
	hv.Plug("tap1", "a")
	told("+a")

	o.NB.Leader().Kill()
	o.SB.Leader().Kill()
	hv.Plug("tap2", "b")
	o.NB.Leader()
	o.Nbctl("lsp-del", "goes")
	told("+b", "+a")
	for _, m := range monitors {
		const rest = " ACTIVE true - hv1 net compute:nova " + server
		m.awaitTable("ports", "a"+rest, "b"+rest, "steady"+rest)
		m.awaitMetric(`agent_events_total{event="down"}`, "0")
	}
}
