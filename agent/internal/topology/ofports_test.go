package topology

import (
	"testing"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/testlab"
)

func TestNoConnectionWhileANumberIsAnotherInterfaces(t *testing.T) {
	const long = "a-name-that-openflow-cuts-short"
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br-int")
	ofport, other := sw.Plug("br-int", "new", "", ""), sw.Plug("br-int", long, "", "")
	conn, err := openflow.Dial(t.Context(), sw.MgmtSocket("br-int"), openflow.Handlers{})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	n := newOFPorts()
	expect := func(safe bool, when string) {
		t.Helper()
		if err := n.verify(t.Context(), "br-int", conn); (err == nil) != safe {
			t.Errorf("%s: %v", when, err)
		}
	}
	n.scan("port", vswitch.Port{Interface: long, Bridge: "br-int", OFPort: other})
	n.scan("gone", vswitch.Port{Interface: "gone", Bridge: "br-int", OFPort: 99})
	n.scan("elsewhere", vswitch.Port{Interface: "elsewhere", Bridge: "br-tun", OFPort: ofport})
	n.publish()
	expect(true, "with no number taken")
	n.scan("old", vswitch.Port{Interface: "old", Bridge: "br-int", OFPort: ofport})
	n.publish()
	expect(false, "with flows for the former holder")
	n.scan("old", vswitch.Port{Interface: "old", Bridge: "br-int", OFPort: 98})
	n.scan("new", vswitch.Port{Interface: "new", Bridge: "br-int", OFPort: ofport})
	expect(false, "before the pass has planned")
	n.publish()
	expect(true, "after it")
}
