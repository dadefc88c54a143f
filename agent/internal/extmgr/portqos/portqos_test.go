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

// start runs a Keeper for the owners "first" and "second", as one life of the agent.
func start(t *testing.T, sw *testlab.Switch) (k *portqos.Keeper, stop func()) {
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
	k = portqos.New(db, []string{"first", "second"}, []string{"br-phys"}, log)
	running.Go(func() { k.Run(ctx) })
	return k, stop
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

func wish(owner string, kbps uint64) portqos.Wish {
	limit := extapi.Limit{Kbps: kbps}
	return portqos.Wish{
		Owner: owner, PortID: "port", Interface: "tap", OFPort: 7, Bridge: "br-phys",
		PortQoS: extapi.PortQoS{Policing: limit, Shaping: limit, UplinkMinKbps: kbps},
	}
}

// has reports whether the rows are those of a wish, or for 0 are gone.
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
	k, _ := start(t, sw)
	k.Set(wish("second", 2))
	await(t, sw, 2)
	k.Set(wish("first", 1))
	await(t, sw, 1)
	if lost := fmt.Sprint(k.Problems("second")); strings.Count(lost, "extension first has") != 3 || len(k.Problems("first")) > 0 {
		t.Fatalf("the problems are %s and %v", lost, k.Problems("first"))
	}
	k.Drop("first", "port")
	await(t, sw, 2)
	if problems := k.Problems("second"); len(problems) > 0 {
		t.Fatalf("problems are left: %v", problems)
	}
}

func TestRowsWaitForTheirOwnerToSync(t *testing.T) {
	sw := newSwitch(t)
	k, stop := start(t, sw)
	k.Set(wish("first", 1))
	await(t, sw, 1)
	stop()

	k, _ = start(t, sw)
	k.Synced(t.Context(), "second")
	if !has(sw, 1) || sw.Vsctl("get", "Port", "tap", "qos") == "[]" || sw.Vsctl("get", "Port", "nic", "qos") == "[]" {
		t.Fatal("rows went before their owner had synced")
	}
	k.Synced(t.Context(), "first")
	await(t, sw, 0)
}

func TestAnotherGuestsInterfaceIsLeftAlone(t *testing.T) {
	sw := newSwitch(t)
	k, _ := start(t, sw)
	w := wish("first", 1)
	w.UplinkMinKbps = 0
	k.Set(w)
	testlab.Eventually(t, "shaping", func() bool { return sw.Vsctl("get", "Port", "tap", "qos") != "[]" })
	k.Synced(t.Context(), "first")
	sw.Vsctl("set", "Interface", "tap", "external_ids:iface-id=other")
	await(t, sw, 0)
}

func TestDPDKPortsGetAPolicer(t *testing.T) {
	sw := newSwitch(t)
	sw.Vsctl("--no-wait", "set", "Interface", "tap", "type=dpdkvhostuserclient")
	k, _ := start(t, sw)
	k.Set(wish("first", 1000))
	k.Synced(t.Context(), "first")
	if row := sw.Vsctl("get", "QoS", "tap", "type", "other_config"); row != "egress-policer\n"+`{cbs="100000", cir="125000"}` {
		t.Fatalf("the row has %s", row)
	}
}
