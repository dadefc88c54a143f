package ovnmonitor_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestNeutron(t *testing.T) {
	if testing.Short() {
		t.Skip("this starts Neutron twice")
	}
	testlab.NeedPlatform(t, testlab.OwnServer)
	t.Parallel()
	c := cloudlab.New(t, cloudlab.Options{Controller: true}).Controller
	start := func(o *cloudlab.OVN, settings string) *monitor {
		return startMonitor(t, o, "[DEFAULT]\ntransport_url = "+cloudlab.BrokerURL+"\n"+settings, testlab.Program("ip"), "netns", "exec", c.Netns)
	}
	setStatus := func(id, status string) {
		c.SQL(fmt.Sprintf("UPDATE ports SET status = '%s' WHERE id = '%s'", status, id))
	}

	// Instead of the worker: this server has no OVN driver, so only the monitor can set a status.
	o := cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true})
	network := c.AddNetwork(cloudlab.Network{Type: "vxlan"})
	ports := c.CreatePorts(slices.Repeat([]cloudlab.Port{{NetworkID: network.ID}}, 5))
	rises, falls, steady, idle, unbound := ports[0].ID, ports[1].ID, ports[2].ID, ports[3].ID, ports[4].ID
	c.SQL("UPDATE ml2_port_bindings SET host = 'hv1', vif_type = 'ovs' WHERE port_id != '" + unbound + "'")
	setStatus(falls, "ACTIVE")
	setStatus(steady, "ACTIVE")
	addPorts(o, rises, falls, steady, idle, unbound, server, "no-uuid")
	setUp(o, true, rises, steady, unbound, server, "no-uuid")

	first := start(o, "")
	c.AwaitStatus(rises, "ACTIVE")
	c.AwaitStatus(falls, "DOWN")
	first.awaitIdle()
	first.awaitMetric(`sink_delivered_total{sink="neutron"}`, "2")
	setUp(o, true, idle)
	c.AwaitStatus(idle, "ACTIVE")

	second := start(o, "rpc_response_timeout = 4")
	first.Freeze()
	setUp(o, false, rises)
	first.Kill()
	c.AwaitStatus(rises, "DOWN")
	second.awaitIdle()
	// What a late request of the old holder would do. The second sync mends it, unless a slow machine is past that.
	setStatus(rises, "ACTIVE")
	if second.status().UptimeSeconds > 4 {
		second.Restart()
	}
	c.AwaitStatus(rises, "DOWN")

	// Beside the worker, with a change made while the server is away.
	second.awaitIdle()
	c.Neutron.Kill()
	setUp(o, false, steady)
	testlab.Eventually(t, "the outage to show", func() bool { return second.status().State == control.Degraded })
	served := cloudlab.StartOVN(t, cloudlab.OVNOptions{})
	served.AddChassis("hv1", cloudlab.ChassisOptions{})
	served.Sbctl("set", "Chassis_Private", "hv1", `external_ids:"neutron:ovn-metadata-id"=`+metadataID)
	c.Reconfigure("[DEFAULT]\nservice_plugins =\n[ml2]\nmechanism_drivers = ovn\nextension_drivers = port_security\n[ml2_type_geneve]\nmax_header_size = 38\n" +
		"[ovn]\novn_nb_connection = " + served.NB.Remote() + "\novn_sb_connection = " + served.SB.Remote() + "\nneutron_sync_mode = off\n")
	await(t, "the status in Neutron", "DOWN", func() string { return c.Port(steady).Status })
	second.Kill()

	beside := start(served, "")
	type row struct {
		ID, Host, Binary string
		Type             string `json:"agent_type"`
		Zone             string `json:"availability_zone"`
		Up               bool   `json:"admin_state_up"`
		Alive            bool
	}
	table := func(rows []row) string {
		slices.SortFunc(rows, func(a, b row) int { return strings.Compare(a.ID, b.ID) })
		return fmt.Sprint(rows)
	}
	ours := ask[[]row](beside, "agents")
	if len(ours) != 2 {
		t.Fatalf("agents %v, want the controller and the metadata agent", ours)
	}
	await(t, "the server's agents", table(ours), func() string {
		var theirs struct{ Agents []row }
		if err := c.Request(http.MethodGet, "agents", nil, &theirs); err != nil {
			return err.Error()
		}
		return table(theirs.Agents)
	})

	// The server and the probe read each other's note of the last round.
	beside.ctl("agents", "--probe", "--wait=3s")
	before := served.Nbctl("get", "NB_Global", ".", "nb_cfg")
	if err := c.Request(http.MethodGet, "agents", nil, nil); err != nil || served.Nbctl("get", "NB_Global", ".", "nb_cfg") != before {
		t.Errorf("the server did not hold back after a probe: %v", err)
	}
}
