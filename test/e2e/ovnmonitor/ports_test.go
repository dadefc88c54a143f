package ovnmonitor_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestStatusFollowsTheChassis(t *testing.T) {
	t.Parallel()
	o, nova := cloudlab.StartOVN(t, cloudlab.OVNOptions{}), newOpenStack(t)
	hv1, hv2 := o.AddChassis("hv1", cloudlab.ChassisOptions{}), o.AddChassis("hv2", cloudlab.ChassisOptions{})
	addPorts(o, "old", "new")
	o.Nbctl("lsp-add", "net", "plain")
	hv1.Plug("tap0", "old")
	o.Nbctl("wait-until", "Logical_Switch_Port", "old", "up=true")

	m := startMonitor(t, o, nova.settings)
	hv1.Plug("tap1", "new")
	hv1.Plug("tap2", "plain")
	m.awaitTable("ports", "new ACTIVE true - hv1 net compute:nova "+server, "old ACTIVE true - hv1 net compute:nova "+server, "plain ACTIVE true - hv1 - - -")
	nova.expect("+new")
	m.awaitMetric(`ports{status="ACTIVE"}`, "3")

	hv1.Unplug("tap1")
	nova.expect("-new")
	o.Nbctl("lsp-set-enabled", "old", "disabled")
	nova.expect("-old")
	o.Nbctl("lsp-set-enabled", "old", "enabled")
	nova.expect("+old")

	// An evacuation: the old host says nothing. Whether the port is seen down meanwhile is a matter of timing.
	hv1.Controller.Kill()
	hv2.Plug("tap0", "old")
	testlab.Eventually(t, "Nova to hear last that the port is plugged", func() (ok bool) {
		nova.do(func() { ok = strings.HasSuffix(strings.Join(nova.events, " "), "+old") })
		return ok
	})
	o.Nbctl("lsp-del", "new", "--", "lsp-del", "plain")
	m.awaitTable("ports", "old ACTIVE true - hv2 net compute:nova "+server)
}

func TestAPortThatMovesWhileUpIsAnnouncedOnceItWorks(t *testing.T) {
	t.Parallel()
	o, nova := cloudlab.StartOVN(t, cloudlab.OVNOptions{}), newOpenStack(t)
	addPorts(o, "a")
	o.Nbctl("--wait=sb", "sync")
	o.Northd.Kill()
	setUp(o, true, "a")
	o.Sbctl("chassis-add", "hv1", "geneve", "192.0.2.1", "--", "chassis-add", "hv2", "geneve", "192.0.2.2")
	bind := func(column, chassis, up string) {
		o.Sbctl("--", "--id=@c", "get", "Chassis", chassis, "--", "set", "Port_Binding", "a", column+"=@c", "up="+up)
	}
	bind("chassis", "hv1", "true")
	m := startMonitor(t, o, nova.settings)

	bind("chassis", "hv2", "false")
	await(t, "the chassis", "hv2", func() string { return ask[[]control.LogicalPort](m, "ports")[0].Chassis })
	m.awaitIdle()
	nova.expect("")
	bind("chassis", "hv2", "true")
	nova.expect("+a")

	// By way of no chassis, which the port does not show.
	o.Sbctl("clear", "Port_Binding", "a", "chassis")
	await(t, "the chassis", "", func() string { return ask[[]control.LogicalPort](m, "ports")[0].Chassis })
	m.awaitIdle()
	nova.expect("")
	bind("chassis", "hv1", "true")
	nova.expect("+a")
}

func TestNothingIsWritten(t *testing.T) {
	t.Parallel()
	o, nova := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true}), newOpenStack(t)
	addPorts(o, "a")
	m := startMonitor(t, o, nova.settings)
	m.Stop()
	setUp(o, true, "a")
	files := func() string {
		return o.Run("ovsdb-tool", "show-log", o.NB.Members[0].File) + o.Run("ovsdb-tool", "show-log", o.SB.Members[0].File)
	}
	before := files()

	m.Start()
	nova.expect("+a")
	for _, command := range []string{"agents", "chassis", "ports", "status"} {
		m.ctl(command)
	}
	m.Stop()
	if m.Wait() != nil || files() != before {
		t.Errorf("exit %v; the databases' logs went from\n%s\nto\n%s", m.Wait(), before, files())
	}
	setUp(o, false, "a")
	if files() == before {
		t.Error("the logs do not show a write")
	}
}

// O3, with no sink.
func TestWithoutTheDatabase(t *testing.T) {
	t.Parallel()
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true})
	addPorts(o, "a")
	setUp(o, true, "a")
	nb, m := o.NB.Members[0], newMonitor(t, o, "")
	nb.Kill()
	m.Launch()
	testlab.Eventually(t, "a refusal in place of an empty list", func() bool {
		_, errs, code := m.tryCtl("ports")
		return code == 1 && strings.Contains(errs, nb.Endpoint)
	})
	nb.Start()
	await(t, "the state", control.Watching, func() string { return m.status().State })
	nb.Kill()
	testlab.Eventually(t, "the last view, with a warning", func() bool {
		out, errs, _ := m.tryCtl("ports")
		return strings.Contains(out, "ACTIVE") && strings.Contains(errs, "out of date")
	})
	await(t, "the state", "degraded false", func() string { s := m.status(); return fmt.Sprint(s.State, " ", s.HoldsLock) })
}

func TestASyncSendsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	o, nova := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true}), newOpenStack(t)
	addPorts(o, "falls", "idle", "owed", "rises", "stays")
	setUp(o, true, "falls", "stays")
	m := startMonitor(t, o, nova.settings+credentialLogin)
	m.awaitIdle()
	o.NB.Members[0].Restart()
	m.awaitMetric("takeovers_total", "2")
	m.awaitIdle()
	nova.expect("")

	nova.do(func() { nova.outage = http.StatusServiceUnavailable })
	setUp(o, true, "owed")
	m.awaitPort("owed", control.PortActive)
	m.Stop()
	nova.do(func() { nova.outage = 0 })
	setUp(o, true, "rises")
	setUp(o, false, "falls")
	m.Start()
	m.awaitIdle()
	nova.expect("-falls +owed +rises")

	m.Restart()
	m.awaitIdle()
	m.Stop()
	if err := os.WriteFile(filepath.Join(m.dir, "ovnmonitor-nova.json"), []byte(`{"version":99}`), 0o600); err != nil {
		t.Fatal(err)
	}
	m.Start()
	m.awaitIdle()
	nova.expect("")
	if !strings.Contains(m.Log(), "format 99") {
		t.Error("no warning of the unreadable state file")
	}
}

func TestNovaBatchesAndRetries(t *testing.T) {
	t.Parallel()
	o, nova := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true}), newOpenStack(t)
	var many []string
	for i := range 250 {
		many = append(many, fmt.Sprintf("p%03d", i))
	}
	addPorts(o, append(many, "a", "orphan")...)
	o.Nbctl("set", "Logical_Switch_Port", "orphan", `external_ids:"neutron:device_id"=`+strings.Replace(server, "5", "6", 1))
	m := startMonitor(t, o, nova.settings)
	m.awaitIdle()

	setUp(o, true, append(many, "orphan")...)
	nova.expect("+" + strings.Join(many, " +"))
	m.awaitMetric(`sink_dropped_total{sink="nova"}`, "1")
	nova.do(func() {
		if nova.requests != 2 || nova.tokens != 1 {
			t.Errorf("%d requests with %d tokens, want 2 with 1", nova.requests, nova.tokens)
		}
		clear(nova.valid)
	})
	setUp(o, true, "a")
	nova.expect("+a")

	// A reboot during an outage. The redirect must not be followed.
	nova.do(func() { nova.outage = http.StatusTemporaryRedirect })
	setUp(o, false, "a")
	testlab.Eventually(t, "the problem to show", func() bool {
		out, _, code := m.tryCtl("status")
		return code == 4 && strings.Contains(out, "status 307")
	})
	setUp(o, true, "a")
	m.awaitPort("a", control.PortActive)
	nova.do(func() { nova.outage = 0 })
	nova.expect("-a +a")
	await(t, "the state", control.Ready, func() string { return m.status().State })

	// A proxy that has lost Nova says 404, which is not Nova's refusal of the event.
	nova.do(func() { nova.outage = http.StatusNotFound })
	setUp(o, false, "a")
	await(t, "the state", control.Degraded, func() string { return m.status().State })
	nova.do(func() { nova.outage = 0 })
	nova.expect("-a")
}

func TestWrongPasswordIsNamedAndOldEventsAreGivenUp(t *testing.T) {
	t.Parallel()
	o, nova := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true}), newOpenStack(t)
	addPorts(o, "a")
	m := startMonitor(t, o, nova.settings+"event_lifetime = 3\npassword = not-"+password)
	m.awaitIdle()
	setUp(o, true, "a")
	testlab.Eventually(t, "the reason in the log", func() bool { return strings.Contains(m.Log(), "refused by Keystone") })
	m.awaitMetric(`sink_dropped_total{sink="nova"}`, "1")
	nova.expect("")
}
