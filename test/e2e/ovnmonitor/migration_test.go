package ovnmonitor_test

import (
	"fmt"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// migration is the port "a" on its way from hv1 to hv2, beside the port "marker", whose events show that Nova
// has been told all that was due.
type migration struct {
	t      *testing.T
	ovn    *cloudlab.OVN
	target *cloudlab.Chassis
}

// newMigration has the tap device on both hosts, as os-vif makes it with ovs_create_tap. The marker is on the
// target: OVN 25.03 does not notice a new requested-chassis on a network that has no port there.
func newMigration(t *testing.T) migration {
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{})
	source, target := o.AddChassis("hv1", cloudlab.ChassisOptions{}), o.AddChassis("hv2", cloudlab.ChassisOptions{})
	addPorts(o, "a", "marker")
	o.Nbctl("lsp-set-options", "a", "requested-chassis=hv1")
	source.Plug("tap0", "a")
	target.Plug("tap1", "marker")
	o.Nbctl("wait-until", "Logical_Switch_Port", "a", "up=true", "--", "wait-until", "Logical_Switch_Port", "marker", "up=true")
	target.Plug("tap0", "a")
	o.Nbctl("--wait=hv", "sync")
	return migration{t, o, target}
}

// claim returns when the target has claimed the port.
func (g migration) claim() {
	g.ovn.Nbctl("lsp-set-options", "a", "requested-chassis=hv1,hv2")
	g.ovn.Sbctl("wait-until", "Port_Binding", "a", "additional_chassis!=[]")
}

func (g migration) nbCfg() string { return g.ovn.Nbctl("get", "NB_Global", ".", "nb_cfg") }

func (g migration) targetHasFlows() bool {
	return g.target.Flows("br-int", "table=0,in_port="+g.target.Vsctl("get", "Interface", "tap0", "ofport")) != ""
}

func TestNovaHearsOfAMigrationOnceTheTargetHasItsFlows(t *testing.T) {
	t.Parallel()
	g, nova := newMigration(t), newOpenStack(t)
	m := startMonitor(t, g.ovn, nova.settings)
	m.awaitIdle()
	if g.targetHasFlows() {
		t.Fatal("the target has the port's flows before its claim")
	}

	g.target.Vswitchd.Freeze()
	g.claim()
	await(t, "nb_cfg", "2", g.nbCfg)
	g.ovn.Sbctl("wait-until", "Chassis_Private", "hv1", "nb_cfg=2")
	// Nor may another cause of the same event pass.
	g.ovn.Nbctl("lsp-set-enabled", "a", "disabled")
	nova.expect("-a")
	g.ovn.Nbctl("lsp-set-enabled", "a", "enabled")
	g.ovn.Nbctl("lsp-set-enabled", "marker", "disabled")
	nova.expect("-marker")

	// The next monitor finds the migration under way.
	m.awaitMetric(`sink_delivered_total{sink="nova"}`, "2")
	m.Restart()
	await(t, "nb_cfg", "3", g.nbCfg)
	g.ovn.Nbctl("lsp-set-enabled", "marker", "enabled")
	nova.expect("+marker")

	g.target.Vswitchd.Thaw()
	nova.expect("+a")
	if !g.targetHasFlows() {
		t.Error("Nova was told before the target had the port's flows")
	}
}

func TestAnAbandonedMigrationIsNotAnnounced(t *testing.T) {
	t.Parallel()
	g, nova := newMigration(t), newOpenStack(t)
	m := startMonitor(t, g.ovn, nova.settings)
	g.target.Vswitchd.Freeze()
	g.claim()
	await(t, "nb_cfg", "2", g.nbCfg)
	g.ovn.Nbctl("lsp-set-options", "a", "requested-chassis=hv1")
	g.ovn.Sbctl("wait-until", "Port_Binding", "a", "additional_chassis=[]")
	g.target.Vswitchd.Thaw()
	await(t, "the chassis' answers", "[2 2]", func() string {
		var answers []int64
		for _, a := range ask[[]control.NetworkAgent](m, "agents") {
			answers = append(answers, a.NbCfg)
		}
		return fmt.Sprint(answers)
	})
	g.ovn.Nbctl("lsp-set-enabled", "marker", "disabled")
	nova.expect("-marker")

	g.claim()
	nova.expect("+a")
}

func TestAMigrationEndsThoughItsDeadTargetKeepsItsClaim(t *testing.T) {
	t.Parallel()
	g, nova := newMigration(t), newOpenStack(t)
	startMonitor(t, g.ovn, nova.settings).awaitIdle()
	g.target.Vswitchd.Freeze()
	g.claim()
	g.target.Controller.Kill()
	g.target.Vswitchd.Thaw()
	g.ovn.Nbctl("lsp-set-enabled", "a", "disabled")
	nova.expect("-a")
	g.ovn.Nbctl("lsp-set-enabled", "a", "enabled")
	g.ovn.Nbctl("lsp-set-enabled", "marker", "disabled")
	nova.expect("-marker")

	g.ovn.Nbctl("lsp-set-options", "a", "requested-chassis=hv1")
	nova.expect("+a")
	if g.ovn.Sbctl("get", "Port_Binding", "a", "additional_chassis") == "[]" {
		t.Error("the dead target's claim is gone, so the test shows nothing")
	}
}
