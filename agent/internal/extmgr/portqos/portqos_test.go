package portqos_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extmgr/portqos"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/testlab"
)

// start runs a Reconciler for the owners "first" and "second", as one life of the agent.
func start(t *testing.T, sw *testlab.Switch) (r *portqos.Reconciler, stop func()) {
	t.Helper()
	log := logrus.NewEntry(&logrus.Logger{Out: io.Discard})
	db := vswitch.New(vswitch.Options{Endpoint: sw.DB()}, log)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	running.Go(func() { _ = db.Run(ctx) })
	if err := db.AwaitConnected(ctx); err != nil {
		t.Fatal(err)
	}
	r = portqos.New(db, []string{"first", "second"}, []string{"br-phys"}, log)
	running.Go(func() { r.Run(ctx) })
	return r, stop
}

func newSwitch(t *testing.T) *testlab.Switch {
	t.Parallel()
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br-int")
	sw.AddBridge("br-phys")
	sw.Plug("br-int", "tap", "port", "")
	sw.Plug("br-phys", "nic", "", "")
	return sw
}

func request(owner string, kbps uint64) portqos.Request {
	limit := extapi.Limit{Kbps: kbps}
	return portqos.Request{
		Owner: owner, PortID: "port", Interface: "tap", OFPort: 7, Bridge: "br-phys",
		PortQoS: extapi.PortQoS{Policing: limit, Shaping: limit, UplinkMinKbps: kbps},
	}
}

// has reports whether the rows are those of a request, or for 0 are gone.
func has(sw *testlab.Switch, kbps int) bool {
	queues := sw.Vsctl("--bare", "--columns=other_config", "list", "Queue")
	return sw.Vsctl("get", "Interface", "tap", "ingress_policing_rate") == fmt.Sprint(kbps) &&
		(kbps == 0 && queues == "" || strings.Count(queues, fmt.Sprintf("-rate=%d000", kbps)) == 2)
}

func await(t *testing.T, sw *testlab.Switch, kbps int) {
	t.Helper()
	testlab.Eventually(t, fmt.Sprintf("rows for %d kbit/s", kbps), func() bool { return has(sw, kbps) })
}

func TestTheEarlierOwnerWins(t *testing.T) {
	sw := newSwitch(t)
	r, _ := start(t, sw)
	r.Set(request("second", 2))
	await(t, sw, 2)
	r.Set(request("first", 1))
	await(t, sw, 1)
	if lost := fmt.Sprint(r.Problems("second")); strings.Count(lost, "extension first has") != 3 || len(r.Problems("first")) > 0 {
		t.Fatalf("the problems are %s and %v", lost, r.Problems("first"))
	}
	r.Drop("first", "port")
	await(t, sw, 2)
	if problems := r.Problems("second"); len(problems) > 0 {
		t.Fatalf("problems are left: %v", problems)
	}
}

func TestRowsWaitForTheirOwnerToSync(t *testing.T) {
	sw := newSwitch(t)
	r, stop := start(t, sw)
	r.Set(request("first", 1))
	await(t, sw, 1)
	stop()

	r, _ = start(t, sw)
	r.Synced(t.Context(), "second")
	if !has(sw, 1) || sw.Vsctl("get", "Port", "tap", "qos") == "[]" || sw.Vsctl("get", "Port", "nic", "qos") == "[]" {
		t.Fatal("rows went before their owner had synced")
	}
	r.Synced(t.Context(), "first")
	await(t, sw, 0)
}

func TestAnotherGuestsInterfaceIsLeftAlone(t *testing.T) {
	sw := newSwitch(t)
	r, _ := start(t, sw)
	req := request("first", 1)
	req.UplinkMinKbps = 0
	r.Set(req)
	testlab.Eventually(t, "shaping", func() bool { return sw.Vsctl("get", "Port", "tap", "qos") != "[]" })
	r.Synced(t.Context(), "first")
	sw.Vsctl("set", "Interface", "tap", "external_ids:iface-id=other")
	await(t, sw, 0)
}

func TestDPDKPortsGetAPolicer(t *testing.T) {
	sw := newSwitch(t)
	sw.Vsctl("--no-wait", "set", "Interface", "tap", "type=dpdkvhostuserclient")
	r, _ := start(t, sw)
	r.Set(request("first", 1000))
	r.Synced(t.Context(), "first")
	if row := sw.Vsctl("get", "QoS", "tap", "type", "other_config"); row != "egress-policer\n"+`{cbs="100000", cir="125000"}` {
		t.Fatalf("the row has %s", row)
	}
}
