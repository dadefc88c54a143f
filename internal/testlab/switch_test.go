package testlab_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

var frame = testlab.TCP(testlab.NewEndpoint("a", 1), testlab.NewEndpoint("b", 2), 80)

func TestSendMeetsTheCurrentFlows(t *testing.T) {
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0")
	sw.Plug("br0", "a", "id-a", "02:00:00:00:00:01")
	sw.Plug("br0", "b", "", "")
	for round := range 25 {
		sw.Ofctl("add-flow", "br0", "in_port=a,actions=output:b")
		sw.Send("a", frame)
		if got := sw.Received("b"); len(got) != 1 || !bytes.Equal(got[0], frame) {
			t.Fatalf("round %d: b received %x, want the frame once", round, got)
		}
		sw.Ofctl("add-flow", "br0", "in_port=a,actions=drop")
		sw.Send("a", frame)
		if got := sw.Received("b"); len(got) != 0 {
			t.Fatalf("round %d: b received %x, want nothing", round, got)
		}
	}
}

func TestDaemonsComeBack(t *testing.T) {
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0")
	sw.Plug("br0", "a", "", "")
	sw.Plug("br0", "b", "", "")
	for _, disturb := range []func(){
		sw.Vswitchd.Restart,
		func() { sw.Vswitchd.Kill(); sw.Vswitchd.Start() },
		func() { sw.Vswitchd.Freeze(); sw.Vswitchd.Thaw() },
		func() { sw.OVSDB.Kill(); sw.OVSDB.Start() },
	} {
		disturb()
		sw.Ofctl("add-flow", "br0", "actions=normal")
		sw.Send("a", frame)
		if got := sw.Received("b"); len(got) != 1 {
			t.Fatalf("b received %d frames, want 1", len(got))
		}
	}
	if _, err := sw.TryAppctl("no/such"); err == nil || !strings.Contains(err.Error(), "not a valid command") {
		t.Errorf("unknown command: got %v", err)
	}
}
